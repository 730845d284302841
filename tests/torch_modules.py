"""Small PyTorch modules in the styles that public code uses. Importing this imports torch.

Each entry makes a module for rows of six inputs, unless `SHAPES` says otherwise.
"""

import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune


class Net(nn.Module):
    """The commonest class: `fc1`, `fc2`, `fc3` and a `forward` of its own."""

    def __init__(self, forward, n_inputs=6, **parts):
        super().__init__()
        self.fc1, self.fc2, self.fc3 = nn.Linear(n_inputs, 6), nn.Linear(6, 6), nn.Linear(6, 3)
        self.compute = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.compute(self, x)


def between(*parts):
    return nn.Sequential(nn.Linear(6, 8), *parts, nn.Linear(8, 3))


def with_activation(function):
    return Net(lambda m, x: m.fc3(function(m.fc2(function(m.fc1(x))))))


def used(module, shape=(6,)):
    """Move the running statistics and the scales of its normalisations off their first values."""
    for part in module.modules():
        if isinstance(part, nn.BatchNorm1d | nn.BatchNorm2d) and part.affine:
            nn.init.normal_(part.weight), nn.init.normal_(part.bias)
    module(1 + 2 * torch.randn(40, *shape))
    return module


def reloaded(wrap):
    """A checkpoint loaded into a new module, whose `weight` attribute is then out of date."""
    trained, new = (nn.Sequential(wrap(nn.Linear(6, 8)), nn.ReLU(), nn.Linear(8, 3)) for _ in "12")
    trained(torch.randn(4, 6))
    new.load_state_dict(trained.state_dict())
    return new


def hooked(module, after=None, before=None):
    if after:
        module.register_forward_hook(lambda part, inputs, output: after(inputs[0], output))
    if before:
        module.register_forward_pre_hook(lambda part, inputs: before(inputs[0]))
    return module


class LayerList(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(8, 3)  # Declared before the layers that run before it.
        self.layers = nn.ModuleList([nn.Linear(6, 8), nn.Linear(8, 8)])

    def forward(self, x):
        assert x.shape[-1] == 6
        for layer in self.layers:
            x = F.dropout(torch.tanh(layer(x)), 0.3, self.training)
        return self.head(x)


class Standardised(nn.Module):
    def __init__(self, mean=3.0, spread=2.0):
        super().__init__()
        self.register_buffer("mean", mean + torch.rand(6))
        self.register_buffer("std", spread + torch.rand(6))
        self.body, self.unit = between(nn.SiLU()), torch.tensor([2.0, 0.5, 1.0])

    def forward(self, x):
        return self.body((x.float() - self.mean) / (self.std + 1e-8)) * self.unit + 4


class BareMatrices(nn.Module):
    def __init__(self):
        super().__init__()
        self.w1, self.b1 = nn.Parameter(torch.randn(6, 9) / 3), nn.Parameter(torch.randn(9))
        self.w2 = nn.Parameter(torch.randn(9))

    def forward(self, x):
        return (x @ self.w1 + self.b1).clamp(min=0) @ self.w2


class MaskedLinear(nn.Linear):
    def forward(self, x):
        return F.linear(x, self.weight.tril(), self.bias)


class Counting(nn.Module):
    """It keeps statistics of its calls, which its outputs do not depend on."""

    def __init__(self):
        super().__init__()
        self.body = between(nn.ReLU())
        self.register_buffer("n_calls", torch.zeros(()))

    def forward(self, x):
        self.n_calls += 1
        self.last_mean = x.mean()
        return self.body(x)


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(context, z):
        return z * torch.sigmoid(z)


def gelu_by_hand(z):
    return 0.5 * z * (1 + torch.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * torch.pow(z, 3))))


def in_place(m, x):
    h = m.fc1(x)
    h.view(-1).mul_(2).relu_()  # Through a view, and with the result thrown away.
    h += 1
    return m.fc3(h)


def clamp_a_slice(m, x):
    h = m.fc1(x)
    h[:, :2].clamp_(max=1000)  # No random row would show it.
    return m.fc3(h)


def through_numpy(m, x):
    h = m.fc1(x)
    np.clip(h.numpy(), 0, None, out=h.numpy())
    return m.fc3(h)


CHAINS = {
    "sequential": lambda: between(nn.ReLU(inplace=True), nn.Dropout()),
    "one layer": lambda: nn.Linear(6, 2),
    "fc1 and fc2": lambda: with_activation(F.relu),
    "module list": LayerList,
    "digits": lambda: Net(
        lambda m, x: F.log_softmax(m.fc3(F.relu(m.fc1(x.view(-1, 12)))), dim=1), 12
    ),
    "flatten by size": lambda: Net(lambda m, x: m.fc3(m.fc1(x.view(x.size(0), -1)).tanh()), 12),
    "normalised images": lambda: used(
        nn.Sequential(nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(12, 4), nn.Softmax(1)), (3, 2, 2)
    ),
    "critic": lambda: nn.Sequential(between(nn.ELU(0.7)), nn.Linear(3, 1), nn.Flatten(0)),
    "binary": lambda: Net(
        lambda m, x: torch.sigmoid(m.out(F.leaky_relu(m.fc1(x), 0.2))).squeeze(-1),
        out=nn.Linear(6, 1),
    ),
    "actor": lambda: Net(lambda m, x: 2.5 * torch.tanh(m.fc3(F.relu(m.fc1(x))))),
    "temperature": lambda: Net(lambda m, x: F.softmax(m.fc3(m.fc1(x).relu()) / 0.7, dim=-1)),
    "softmax after relu": lambda: nn.Sequential(nn.Linear(6, 4), nn.ReLU(), nn.Softmax(1)),
    "standardised": Standardised,
    "bounds to a box": lambda: Net(lambda m, x: m.fc3(torch.tanh(m.fc1(2 * (x + 1) / 5 - 1)))),
    "clipped observations": lambda: Net(
        lambda m, x: m.fc3(F.relu(m.fc1(torch.clamp((x - m.mean) / 0.5, -2, 2)))),
        mean=torch.randn(6),
    ),
    "siren": lambda: Net(lambda m, x: m.fc3(torch.sin(m.fc2(torch.sin(30 * m.fc1(x / 10)))))),
    "batch norm": lambda: used(between(nn.BatchNorm1d(8), nn.ReLU(), nn.BatchNorm1d(8))),
    "quick gelu": lambda: used(
        Net(lambda m, x: m.fc3((z := m.bn(m.fc1(x))) * (1.702 * z).sigmoid()), bn=nn.BatchNorm1d(6))
    ),
    "gelu by hand": lambda: with_activation(gelu_by_hand),
    "mish by hand": lambda: with_activation(lambda z: z * torch.tanh(F.softplus(z))),
    "relu by a mask": lambda: with_activation(lambda z: z * (z > 0).float()),
    "where": lambda: with_activation(lambda z: torch.where(z >= 0, z, torch.exp(z) - 1)),
    "autograd function": lambda: with_activation(Swish.apply),
    "two activations": lambda: between(nn.ReLU(), nn.Tanh()),
    "positive outputs": lambda: Net(lambda m, x: F.softplus(m.fc3(m.fc1(x)), beta=2) + 1e-3),
    "bare matrices": BareMatrices,
    "masked linear": lambda: nn.Sequential(MaskedLinear(6, 6), nn.ReLU(), MaskedLinear(6, 6)),
    "tied weights": lambda: Net(lambda m, x: F.linear(m.fc3(x).sigmoid(), m.fc3.weight.t())),
    "shared layer": lambda: Net(lambda m, x: m.fc2(m.fc2(x).relu())),
    "in place": lambda: Net(in_place),
    "counting": Counting,
    "weight norm": lambda: reloaded(nn.utils.weight_norm),
    "spectral norm": lambda: reloaded(nn.utils.spectral_norm),
    "parametrised weight norm": lambda: reloaded(parametrizations.weight_norm),
    "parametrised spectral norm": lambda: reloaded(parametrizations.spectral_norm),
    "orthogonal": lambda: reloaded(parametrizations.orthogonal),
    "pruned": lambda: reloaded(lambda layer: prune.l1_unstructured(layer, "weight", 0.5)),
    "scaling hooks": lambda: hooked(between(nn.GELU()), lambda x, y: 3 * y, lambda x: x - 1),
    "scripted": lambda: torch.jit.script(between(nn.Tanh())),
    "einsum": lambda: Net(lambda m, x: m.fc3(torch.einsum("bi,oi->bo", x, m.fc1.weight).relu())),
}
SHAPES = {"digits": (3, 4), "flatten by size": (3, 4), "normalised images": (3, 2, 2)}

# Each with the words that its refusal must hold.
OTHERS = {
    "residual": (lambda: Net(lambda m, x: m.fc3(x + m.fc2(F.relu(m.fc1(x))))), "skip connection"),
    "residual hook": (lambda: hooked(nn.Linear(6, 6), torch.add), "skip connection"),
    "inputs again": (
        lambda: Net(lambda m, x: m.out(torch.cat([m.fc1(x), x], -1)), out=nn.Linear(12, 1)),
        "cat.*skip connection",
    ),
    "gated": (lambda: Net(lambda m, x: m.fc3(F.silu(m.fc1(x)) * m.fc2(x))), "gate"),
    "layer norm": (lambda: between(nn.LayerNorm(8)), r"module\.1, LayerNorm,"),
    "functional layer norm": (
        lambda: with_activation(lambda z: F.layer_norm(z, [6])),
        "layer_norm",
    ),
    "rms norm": (lambda: between(nn.RMSNorm(8)), "RMSNorm"),
    "unit length": (lambda: with_activation(F.normalize), "vector_norm"),
    "dueling": (lambda: Net(lambda m, x: (a := m.fc3(x)) - a.mean()), "uses mean"),
    "two heads": (lambda: Net(lambda m, x: (m.fc1(x), m.fc3(x))), "returns a tuple"),
    "one column": (lambda: Net(lambda m, x: m.fc3(x)[:, 0]), "slice"),
    "slope for each unit": (
        lambda: Net(lambda m, x: m.fc3(F.prelu(m.fc1(x), m.slopes)), slopes=torch.rand(6)),
        "setting for each unit",
    ),
    "dropout left on": (lambda: with_activation(F.dropout), "random numbers"),
    "batch statistics": (
        lambda: between(nn.BatchNorm1d(8, track_running_stats=False)),
        "BatchNorm1d, normalises each batch",
    ),
    "softmax over rows": (lambda: between(nn.Softmax(0)), "softmax over dim=0"),
    "softmax inside": (lambda: between(nn.Softmax(1)), "can only end"),
    "labels": (lambda: Net(lambda m, x: m.fc3(x).argmax(1)), "argmax"),
    "rounded": (lambda: with_activation(lambda z: z.long().float()), "_to_copy"),
    "branch": (lambda: Net(lambda m, x: m.fc3(x / 255 if x.max() > 200 else x)), "branch"),
    "slice in place": (lambda: Net(clamp_a_slice), "slice"),
    "numpy in place": (lambda: Net(through_numpy), "differ from those of its traced layers"),
    "numpy": (lambda: with_activation(lambda z: torch.tensor(np.tanh(z.numpy()))), "by PyTorch"),
    "convolution": (
        lambda: nn.Sequential(nn.Unflatten(1, (1, 6)), nn.Conv1d(1, 1, 1), nn.Linear(6, 1)),
        "Conv1d",
    ),
    "two inputs": (lambda: nn.Bilinear(6, 6, 1), "no Linear layer|cannot be run"),
    "lazy": (lambda: nn.LazyLinear(3), "no weights yet"),
    "empty": (nn.Sequential, "no Linear layer"),
}

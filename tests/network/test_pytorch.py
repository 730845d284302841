import subprocess
import sys

import numpy as np
import pytest

import densekit as dk
from densekit.errors import InputError
from densekit.formulas import maximum, softplus, tanh
from densekit.formulas.activations import ACTIVATIONS

X = 3 * np.random.default_rng(0).normal(size=(20, 3))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_without_torch_only_converting_fails_and_says_what_to_install():
    script = (
        "import sys; sys.modules['torch'] = None; import densekit; densekit.MLP([1, 1]).to_torch()"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install torch" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("activation", [*ACTIVATIONS, lambda z: maximum(-z, tanh(softplus(z)))])
def test_every_activation_goes_there_and_back(torch, activation):
    net = dk.MLP([3, 7, 2], activation, dtype="float64", random_state=0)
    net.layers[0].bias = np.linspace(-1, 1, 7)
    module = net.to_torch()
    np.testing.assert_allclose(module(torch.tensor(X)).detach(), net(X), atol=1e-9)
    back = dk.MLP.from_torch(module)
    assert [layer.activation for layer in back.layers] == [a.activation for a in net.layers]
    np.testing.assert_array_equal(back(X), net(X))


@pytest.mark.slow
def test_the_module_is_a_trainable_copy_and_draws_no_random_numbers(torch):
    net, state = dk.MLP([3, 1, 1], "sine", bias=False, random_state=0), torch.get_rng_state()
    before, module = net(X), net.to_torch()
    assert torch.equal(state, torch.get_rng_state())
    module(torch.ones(1, 3)).sum().backward()
    torch.optim.SGD(module.parameters(), lr=1).step()
    assert not np.allclose(dk.MLP.from_torch(module)(X), before)
    np.testing.assert_array_equal(net(X), before)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_nested_module_with_dropout_is_read_as_in_evaluation(torch, dtype):
    nn, shared = torch.nn, torch.nn.ReLU()
    inner = nn.Sequential(nn.Linear(5, 4, bias=False), nn.Dropout(), nn.LeakyReLU(0.2))
    module = nn.Sequential(nn.Linear(3, 5), shared, inner, nn.Identity(), nn.Linear(4, 2), shared)
    net = dk.MLP.from_torch(module.to(getattr(torch, dtype)))
    assert (net.dtype, net.widths) == (np.float32, [5, 4, 2])
    np.testing.assert_allclose(net(X), module.double().eval()(torch.tensor(X)).detach(), atol=1e-6)


@pytest.mark.parametrize("softmax", [True, False])
def test_batch_normalisation_is_folded_wherever_it_stands(torch, softmax):
    nn = torch.nn
    torch.manual_seed(0)
    module = nn.Sequential(
        *(nn.Flatten(), nn.BatchNorm1d(6), nn.Linear(6, 5, bias=False), nn.BatchNorm1d(5)),
        *(nn.ELU(), nn.BatchNorm1d(5, affine=False), nn.BatchNorm1d(5), nn.Linear(5, 4)),
        *([nn.Softmax(dim=1)] if softmax else [nn.ELU(0.5), nn.BatchNorm1d(4)]),
    ).double()
    images = 3 + 2 * torch.randn(20, 2, 3, dtype=torch.float64)
    for parameter in module.parameters():
        nn.init.normal_(parameter)
    module(images)  # Moves the running statistics.
    net, expected = dk.MLP.from_torch(module.eval()), module(images).detach()
    np.testing.assert_allclose(net(images.reshape(20, 6).numpy()), expected, atol=1e-10)
    np.testing.assert_allclose(net.to_torch()(images.flatten(1)).detach(), expected, atol=1e-10)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda nn: [nn.Linear(2, 2), nn.BatchNorm1d(2)], r"module\[1\], BatchNorm1d.*eval"),
        (lambda nn: [nn.Linear(2, 2), nn.Softmax(0)], r"Softmax\(dim=0\)"),
        (lambda nn: [nn.Linear(2, 2), nn.Softmax(1), nn.Linear(2, 2)], "softmax can only end"),
        (lambda nn: [nn.Flatten(0), nn.Linear(2, 2)], r"Flatten\(start_dim=0"),
        (lambda nn: [nn.Linear(2, 2), nn.GELU("tanh")], r"GELU\(approximate='tanh'\)"),
        (lambda nn: [nn.Linear(2, 2), nn.Softplus(beta=2)], r"Softplus\(beta=2"),
        (lambda nn: [nn.Linear(2, 2), nn.ReLU(), nn.Tanh()], "Tanh, does not follow a Linear"),
        (lambda nn: [type("Odd", (nn.Linear,), {"forward": abs})(2, 2)], "Odd"),
        (lambda nn: [nn.Linear(2, 3), nn.Linear(2, 2)], "takes 2 inputs but is given 3"),
        (lambda nn: [], "no Linear layer"),
    ],
)
def test_an_unsupported_layer_is_refused_by_name(torch, make, message):
    with pytest.raises(InputError, match=message):
        dk.MLP.from_torch(torch.nn.Sequential(*make(torch.nn)))

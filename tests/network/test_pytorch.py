import pickle
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest

import densekit as dk
from densekit.errors import InputError
from densekit.formulas import maximum, softplus, tanh
from densekit.formulas.activations import ACTIVATIONS

CHAINS = OTHERS = SHAPES = {}
if find_spec("torch"):
    from torch_modules import CHAINS, OTHERS, SHAPES, Counting, Net, Standardised, between, used

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")

X = 3 * np.random.default_rng(0).normal(size=(20, 3))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.slow
def test_without_torch_only_converting_fails_and_says_what_to_install():
    script = (
        "import sys; sys.modules['torch'] = None; import densekit; densekit.MLP([1, 1]).to_torch()"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install torch" in result.stderr.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.parametrize("activation", [*ACTIVATIONS, lambda z: maximum(-z, tanh(softplus(z)))])
def test_every_activation_goes_there_and_back(torch, activation):
    net = dk.MLP([3, 7, 2], activation, dtype="float64", random_state=0)
    net.layers[0].bias = np.linspace(-1, 1, 7)
    module = net.to_torch()
    np.testing.assert_allclose(module(torch.tensor(X)).detach(), net(X), atol=1e-9)
    back = dk.MLP.from_torch(module)
    assert repr(back) == repr(net)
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


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_imports_however_it_is_written(torch, name):
    torch.manual_seed(0)
    module, x = CHAINS[name](), 2 * torch.randn(100, *SHAPES.get(name, [6]))
    net = dk.MLP.from_torch(module, x[:2] if name == "normalised images" else None)
    assert net.dtype == np.float32
    with torch.no_grad():
        expected = module.eval()(x).reshape(100, -1)
    assert expected.std(0).max() > 0.01
    np.testing.assert_allclose(net(x.flatten(1).numpy()), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", OTHERS)
def test_what_is_no_chain_is_refused_by_name(torch, name):
    make, words = OTHERS[name]
    with pytest.raises(InputError, match=words):
        dk.MLP.from_torch(make())


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, ()) for kind in ["ReLU6", "Mish", "SELU", "PReLU", "RReLU", "LogSigmoid"]),
        *((kind, ()) for kind in ["Hardswish", "Hardsigmoid", "Softsign", "Tanhshrink"]),
        *((kind, (0.3,)) for kind in ["CELU", "ELU", "LeakyReLU", "Hardshrink", "Softshrink"]),
        ("GELU", ("tanh",)),
        ("Softplus", (2, 1)),
        ("Hardtanh", (-2, 0.5)),
        ("Threshold", (0.5, -1)),
    ],
)
def test_an_activation_keeps_its_settings_over_a_wide_range(torch, kind, settings):
    module, x = between(getattr(torch.nn, kind)(*settings)).double().eval(), 10 * np.hstack([X, -X])
    net = dk.MLP.from_torch(module)
    assert net.widths == [8, 3]
    np.testing.assert_allclose(net(x), module(torch.tensor(x)).detach(), atol=1e-8)


@pytest.mark.parametrize(
    ("name", "activations"),
    [
        ("siren", ["sine", "sine", "identity"]),
        ("bare matrices", ["relu", "identity"]),
        ("autograd function", ["silu", "silu", "identity"]),
        ("standardised", ["silu", "identity"]),
        ("batch norm", ["relu", "identity"]),
        ("digits", ["relu", "log_softmax"]),
    ],
)
def test_scalings_add_no_layer_and_known_activations_get_their_names(torch, name, activations):
    assert [layer.activation for layer in dk.MLP.from_torch(CHAINS[name]()).layers] == activations


def test_the_module_and_the_random_state_are_left_as_they_were(torch):
    module = torch.nn.Sequential(used(between(torch.nn.BatchNorm1d(8))), torch.nn.Linear(3, 6))
    module.append(Counting())
    before, state = pickle.dumps(module), torch.get_rng_state()
    dk.MLP.from_torch(module)
    with pytest.raises(InputError):
        dk.MLP.from_torch(torch.nn.Sequential(module, torch.nn.Dropout()), np.zeros((1, 5)))
    assert pickle.dumps(module) == before and torch.equal(state, torch.get_rng_state())


def test_an_offset_that_float32_weights_would_blur_gives_a_float64_network(torch):
    module = Standardised(mean=1e5, spread=1)
    x = 1e5 + torch.randn(100, 6)
    net = dk.MLP.from_torch(module)
    assert net.dtype == np.float64
    np.testing.assert_allclose(net(x.numpy()), module(x).detach(), rtol=0, atol=1e-5)


def test_an_import_works_in_inference_mode(torch):
    with torch.inference_mode():
        assert dk.MLP.from_torch(between(torch.nn.ReLU()), (torch.ones(2, 6),)).widths == [8, 3]


def test_a_module_that_needs_another_shape_asks_for_an_example(torch):
    with pytest.raises(InputError, match="give a batch as example"):
        dk.MLP.from_torch(CHAINS["normalised images"]())


def test_the_private_module_that_tracing_needs_has_not_moved(torch):
    path = "torch.utils._python_dispatch"
    found = find_spec(path) and hasattr(import_module(path), "TorchDispatchMode")
    assert found, f"PyTorch {torch.__version__} moved TorchDispatchMode. Update torch_tracing.py."


def test_a_checkpoint_with_nan_is_named(torch):
    module = between(torch.nn.BatchNorm1d(8), torch.nn.ReLU())
    module[1].weight.data.fill_(np.nan)
    with pytest.raises(InputError, match=r'NaN in "1\.weight"'):
        dk.MLP.from_torch(module)


def test_half_precision_that_is_left_out_gives_a_warning(torch):
    with pytest.warns(dk.DensekitWarning, match="rounds to half precision") as caught:
        dk.MLP.from_torch(Net(lambda m, x: m.fc3(x.half().float())))
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("is_clipped", [False, True])
def test_a_fit_takes_the_steps_that_pytorch_would_behind_a_folded_scaling(torch, is_clipped):
    torch.manual_seed(0)
    mean, spread = torch.arange(6.0).double() * 100, torch.logspace(-1, 4, 6).double()

    def forward(m, x):
        z = (x - mean) / spread
        return m.fc3(m.fc1(z.clamp(-9, 9) if is_clipped else z).tanh())

    module, z = Net(forward).double(), torch.randn(200, 6).double()
    x, y, net = mean + spread * z, z[:, :3].argmax(1), dk.MLP.from_torch(module)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.5)
    for _ in range(30):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(x), y).backward()
        optimizer.step()
    steps = {"solver": "sgd", "momentum": 0, "learning_rate": 0.5, "schedule": "constant"}
    net.fit(x.numpy(), y.numpy(), epochs=30, batch_size=200, frozen=[0] * is_clipped, **steps)
    np.testing.assert_allclose(net(x.numpy()), module(x).detach(), atol=1e-8)

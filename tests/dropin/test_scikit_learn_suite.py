"""The installed scikit-learn's own test_mlp.py passes with densekit's two classes swapped in."""

import subprocess
import sys
from pathlib import Path

import pytest
from sklearn import neural_network

import densekit

LEFT_OUT = "test_gradient"  # It calls the private method _loss_grad_lbfgs.


class Swap:
    """The tests' decorators hold the classes, so the swap comes before they are imported."""

    def pytest_collection(self):
        ours = {name: getattr(densekit, name) for name in ("MLPClassifier", "MLPRegressor")}
        vars(neural_network).update(ours)

    def pytest_collection_modifyitems(self, items):
        assert all(item.module.MLPClassifier is densekit.MLPClassifier for item in items)


@pytest.mark.slow
def test_scikit_learns_own_tests_pass():
    """They run in another process, so that no other test sees the swap."""
    subprocess.run([sys.executable, __file__], check=True)


if __name__ == "__main__":
    tests = Path(neural_network.__file__).parent / "tests" / "test_mlp.py"
    options = ["-q", "-p", "no:cacheprovider", "-k", f"not {LEFT_OUT}"]
    sys.exit(pytest.main([str(tests), *options], plugins=[Swap()]))

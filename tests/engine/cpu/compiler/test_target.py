from dataclasses import replace

import numpy as np
import pytest
import reference

from densekit.engine.cpu.compiler import target as targets
from densekit.engine.samples import Samples
from densekit.formulas.losses import LOSSES
from densekit.training.driver import complete
from densekit.training.trainer import Recipe, Trainer


@pytest.mark.parametrize(
    ("listed", "kilobytes"), [("1024K\n", 1024), ("16384K\n", 2048), ("0K\n", 256), ("?", None)]
)
def test_the_cache_size_is_read_and_kept_within_reason(tmp_path, monkeypatch, listed, kilobytes):
    (tmp_path / "size").write_text(listed)
    monkeypatch.setattr(targets, "_L2_SIZE", tmp_path / "size")
    assert targets._l2_bytes() == (kilobytes and kilobytes * 1024)


def test_the_cache_size_changes_no_weight(monkeypatch):
    network = reference.random_network(reference.architecture_of([400, 300, 130, 3]), "float32")
    X = np.random.default_rng(0).normal(size=(900, 400))
    samples, host = Samples.of(X, X[:, :3], None, network.dtype), targets.current_target()

    def trained_with(kilobytes):
        changed = replace(host, l2_bytes=kilobytes * 1024)
        monkeypatch.setattr(targets, "_target_named", lambda name: changed)
        trainer = Trainer(network, Recipe(LOSSES["squared_error"], 450))
        complete(trainer.train(samples, np.arange(900)))
        return trainer.learner.read()

    np.testing.assert_equal(trained_with(256), trained_with(host.l2_bytes // 1024))

"""Extremely randomised trees (Geurts et al., 2006), which join the teacher of a small classifier.

They are fully grown, so they act like nearest neighbours, which no other member does. Their leaves
hold single rows. Like the boosted trees they only teach, and are never saved.
"""

import numpy as np

from densekit.spec.arrays import Array
from densekit.tabular.members.training import TrainedModel, Training
from densekit.tabular.members.trees import tree_places
from densekit.tabular.portfolio import ExtraTreesConfig
from densekit.training.driver import Work

_LEAST_SHARE = 1e-3  # Added to each class's share of the votes, so that its logarithm is finite.


class ExtraTreesTraining(Training[ExtraTreesConfig]):
    """The growing of one forest. Trees that are cut short are not used."""

    def work(self, device: str, n_jobs: int) -> Work[None]:
        from sklearn.tree import ExtraTreeRegressor  # Slow to load.

        config, split, places = self.config, self.split(), tree_places(self.layout)
        own, n_outputs = self.samples.take(split.training), len(self.transform.start)
        assert isinstance(own.inputs, np.ndarray) and isinstance(self.samples.inputs, np.ndarray)
        x, one_hot = own.inputs.take(places, axis=1), own.targets == np.arange(max(n_outputs, 2))
        trees = []
        for seed in np.random.default_rng(self.seed).integers(2**32, size=config.n_trees):
            tree = ExtraTreeRegressor(max_features=config.input_share, random_state=seed)
            trees.append(tree.fit(x, one_hot, own.weights, check_input=False))
            yield

        def forest(inputs: Array) -> Array:
            x = inputs.take(places, axis=1)
            votes = sum(tree.predict(x, check_input=False) for tree in trees)
            logs = np.log(votes / len(trees) + _LEAST_SHARE, dtype=np.float32)
            return np.asarray(np.diff(logs) if n_outputs == 1 else logs)

        self.result = TrainedModel(forest, forest(self.samples.inputs[split.held]), [], [])
        self.done = 1

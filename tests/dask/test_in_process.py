"""Quick checks on a cluster of threads. `test_cluster` has one of processes."""

import numpy as np
import pytest
from long_tables import houses, rmse
from quick_fits import regressor

import densekit as dk

distributed = pytest.importorskip("distributed")
dd = pytest.importorskip("dask.dataframe")


@pytest.mark.slow
def test_a_fit_comes_close_to_the_noise_and_predicts_each_partition(tmp_path):
    table = houses(3_000)
    frame = dd.from_pandas(table.to_pandas(), npartitions=3)
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path,
    )
    with cluster, distributed.Client(cluster):
        model = dk.dask.fit(regressor(), frame, "price")
        found = dk.dask.predict(model, frame).compute()
    assert rmse(model, houses(2_000, seed=1)) < 0.7
    np.testing.assert_allclose(found, model.predict(table), atol=1e-5)

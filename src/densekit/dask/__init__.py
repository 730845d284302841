"""Training and predicting on a Dask cluster. Needs the extra `dask`."""

from importlib.util import find_spec

from densekit.errors import UnavailableError

if find_spec("distributed") is None:
    raise UnavailableError('densekit.dask needs Dask. Install it with: pip install ".[dask]"')

from densekit.dask.prediction import predict
from densekit.dask.training import fit

__all__ = ["fit", "predict"]

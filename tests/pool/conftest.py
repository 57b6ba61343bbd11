from importlib.util import find_spec

import pytest
from clusters import DaskCluster
from support import require


@pytest.fixture
def cluster(tmp_path):
    require(find_spec("distributed"), "Dask")
    cluster = DaskCluster(tmp_path / "cluster")
    yield cluster
    cluster.close()

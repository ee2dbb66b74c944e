import dask
import pytest
from distributed import Client, LocalCluster

# Long, so that a worker on a busy machine is not declared dead.
TIMEOUTS = {"distributed.scheduler.worker-ttl": None, "distributed.comm.timeouts.connect": "300s"}


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes, of one thread each."""
    with (
        dask.config.set(TIMEOUTS),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
    ):
        yield cluster


@pytest.fixture(scope="module")
def client(cluster):
    with Client(cluster) as client:
        yield client

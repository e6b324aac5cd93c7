import pytest

from mcpshield_postgres.testing import programs, temporary_cluster


@pytest.fixture(scope="session")
def _cluster():
    if programs() is None:
        pytest.skip("PostgreSQL's server programs are not installed")
    with temporary_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(_cluster):
    if not _cluster.running:
        _cluster.start()
    return _cluster


@pytest.fixture
def url(cluster):
    return cluster.new_url()

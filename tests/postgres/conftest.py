import pytest

from support.postgres import Cluster, fresh_database


@pytest.fixture
def url():
    with fresh_database() as url:
        yield url


@pytest.fixture
def database(url):
    """Here, only PostgreSQL."""
    return url


@pytest.fixture(scope="session")
def cluster():
    """A server whose processes these tests may stop, for as long as they leave it running."""
    with Cluster() as cluster:
        yield cluster

import pytest

from tests.notify.servers import webhook  # noqa: F401
from tests.workers.rig import Plant


@pytest.fixture
def partitions():
    return 2


@pytest.fixture
def plant(kafka, postgres, tmp_path, partitions):
    with Plant(kafka, postgres.database(), tmp_path, partitions) as plant:
        yield plant

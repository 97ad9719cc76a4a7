import pytest

from tests.notify.servers import webhook  # noqa: F401
from tests.workers.rig import Plant


@pytest.fixture
def plant(kafka, postgres, tmp_path):
    with Plant(kafka, postgres.database(), tmp_path) as plant:
        yield plant

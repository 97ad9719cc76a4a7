from contextlib import closing

import pytest

from spcmon.store.database import Database
from tests.store.desk import Desk


@pytest.fixture(params=["sqlite", "postgresql"])
def place(request, tmp_path):
    """Where a new store can be made."""
    if request.param == "sqlite":
        return tmp_path / "plant.db"
    return request.getfixturevalue("postgres").database()


@pytest.fixture
def desk(place):
    with closing(Database(place)) as database:
        yield Desk(database)

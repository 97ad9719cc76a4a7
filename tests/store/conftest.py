from contextlib import closing

import pytest

from spcmon.store.database import Database
from tests.store.desk import Desk


@pytest.fixture
def desk(place):
    with closing(Database(place)) as database:
        yield Desk(database)

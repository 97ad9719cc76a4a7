from textwrap import dedent

import pytest

from spcmon.config.load import load_config
from spcmon.errors import InputError


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "plant.yaml"
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip().encode())
        return load_config(path)

    return load


@pytest.fixture
def errors(load, tmp_path):
    def errors(text):
        found = []
        try:
            load(text)
        except* InputError as group:
            found = [str(e).removeprefix(f"{tmp_path / 'plant.yaml'}:") for e in group.exceptions]
        return found

    return errors

import pytest

import aakaar


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


@pytest.fixture
def reloaded(path):
    def round_trip(state, **options):
        aakaar.save(state, path)
        return aakaar.load(path, **options)

    return round_trip

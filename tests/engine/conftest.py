import pytest


@pytest.fixture(autouse=True)
def _isolated(own_process_state):
    pass

import gc

import pytest

from contexts.core.garbage import collector_paused


def test_the_collector_resumes_when_the_outermost_pause_ends_even_in_an_error():
    with pytest.raises(ZeroDivisionError), collector_paused():  # noqa: PT012
        with collector_paused():
            pass
        assert not gc.isenabled()
        raise ZeroDivisionError
    assert gc.isenabled()

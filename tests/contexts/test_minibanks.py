import pytest

from contexts.access import PYTHON
from contexts.services.minibanks import create_minibank, get_minibank, update_minibank
from tests.support.overlap import during
from tests.support.pipelines import store_page

pytestmark = pytest.mark.django_db(transaction=True)


def test_a_rename_keeps_the_pages_that_were_saved_while_it_waited():
    store_page("old")
    store_page("new")
    create_minibank("set", ["old"], actor=PYTHON)

    during(
        lambda: update_minibank("set", pages=["new"], actor=PYTHON),
        lambda: update_minibank("set", new_name="renamed", actor=PYTHON),
    )

    assert get_minibank("renamed", actor=PYTHON).pages == ["new"]

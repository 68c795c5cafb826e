import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import transaction

from contexts.access import PYTHON
from contexts.services.minibanks import create_minibank, get_minibank, update_minibank
from contexts.storage.connection import borrowed_connection, query
from tests.support.pipelines import store_page

pytestmark = pytest.mark.django_db(transaction=True)


def test_a_rename_keeps_the_pages_that_were_saved_while_it_waited():
    store_page("old")
    store_page("new")
    create_minibank("set", ["old"], actor=PYTHON)

    with ThreadPoolExecutor(1) as other, transaction.atomic():
        update_minibank("set", pages=["new"], actor=PYTHON)
        rename = other.submit(borrowed_connection()(update_minibank), "set", new_name="renamed", actor=PYTHON)
        while not (rename.done() or query("SELECT 1 FROM pg_locks WHERE NOT granted")):
            time.sleep(0.01)

    rename.result()
    assert get_minibank("renamed", actor=PYTHON).pages == ["new"]

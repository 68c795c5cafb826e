import json

import pytest

from contexts.access import PYTHON
from contexts.services.pages import create_page, get_snapshot
from contexts.services.transfer import export_page, import_page

pytestmark = pytest.mark.django_db


def test_round_trip():
    create_page("a", {"context_elements": ["x", "x"]}, [{"key": "k", "value": "v"}], actor=PYTHON)
    data = export_page("a", actor=PYTHON).content
    assert import_page("b", data, actor=PYTHON).added == 1
    assert import_page("b", data, actor=PYTHON).unchanged == 1
    assert json.loads(export_page("b", actor=PYTHON).content) == json.loads(data) | {"key": "b"}
    assert get_snapshot("b", actor=PYTHON).version == 1

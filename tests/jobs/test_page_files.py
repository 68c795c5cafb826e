"""A page that `apply` fills from a file."""

import pytest

from contexts.access import PYTHON
from contexts.core.errors import BadInput
from contexts.models import Page
from pipelines.services.applying import apply_documents
from pipelines.services.documents import read_path
from tests.support.pipelines import values

pytestmark = pytest.mark.usefixtures("database")


def apply(folder, file, sheet):
    (folder / "faq.csv").write_text(sheet, encoding="utf-8-sig")
    (folder / "site.yaml").write_text(f"pages: [{{key: faq, recall: search, file: {file}}}]")
    apply_documents(read_path(folder), actor=PYTHON)


def test_the_sheet_fills_a_new_page_and_leaves_an_existing_one_alone(tmp_path):
    apply(tmp_path, "faq.csv", "QUESTION;Answer\r\nOpen late?;Yes, on Fridays.\r\n")
    apply(tmp_path, "faq.csv", "Question,Answer\nOpen late?,No.\n")
    assert values("faq") == {"Open late?": "Yes, on Fridays."}
    assert Page.objects.get().settings.recall == "search"


@pytest.mark.parametrize(
    ("file", "sheet", "cause"),
    [
        ("lost.csv", "", "No such file"),
        ("../faq.csv", "", "same folder"),
        ("faq.csv", "key,weight\na,heavy\n", "weight"),
    ],
)
def test_a_file_that_cannot_be_used_applies_nothing(tmp_path, file, sheet, cause):
    with pytest.raises(BadInput, match=f"(?s)site.yaml.*{cause}"):
        apply(tmp_path, file, sheet)
    assert not Page.objects.exists()

"""The manual's examples work. Each page starts with an empty database, and its blocks run in order.

A `python` block is executed, sharing its names with the page's other blocks. A `yaml` block is applied.
For a block that another test runs, put a comment on the line before it: `<!-- tested in tests/FILE.py -->`.
"""

import re
import textwrap
from pathlib import Path

import pytest

from contexts.access import PYTHON
from pipelines.services.applying import apply_documents
from pipelines.services.documents import read_text

ROOT = Path(__file__).resolve().parents[1]
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/README.md")]
BLOCK = re.compile(
    r"^(?: *<!-- tested in (?P<test>\S+) -->\n+)?"
    r"(?P<indent> *)```(?P<language>python|ya?ml)\n(?P<code>.*?)^(?P=indent)```",
    re.MULTILINE | re.DOTALL,
)


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.django_db(transaction=True)
@pytest.mark.usefixtures("own_process_state")
@pytest.mark.parametrize("manual", [page for page in PAGES if BLOCK.search(page.read_text())], ids=name_of)
def test_the_examples_run(manual, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    text, names = manual.read_text(), {"__name__": "example"}
    for block in BLOCK.finditer(text):
        # Padded, so that errors give the page's own line numbers.
        code = "\n" * text.count("\n", 0, block.start("code")) + textwrap.dedent(block["code"])
        if block["test"]:
            assert (ROOT / block["test"]).is_file()
        elif block["language"] == "python":
            exec(compile(code, manual, "exec"), names)
        else:
            assert apply_documents(read_text(code, name_of(manual)), actor=PYTHON)


@pytest.mark.parametrize("manual", PAGES, ids=name_of)
def test_links_lead_somewhere(manual):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", manual.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)[^)]*\)", prose)
    assert [target for target in targets if not (manual.parent / target).exists()] == []

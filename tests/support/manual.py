"""Running the manual's curl, Python and JavaScript against a stack."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support.stack import ROOT

INTERPRETERS = {"sh": ["sh", "-ec"], "python": [sys.executable, "-c"], "js": ["node", "--input-type=module", "-e"]}


def run_example(stack, manual, heading, language):
    """What the first block in that language under that heading prints."""
    command = INTERPRETERS[language]
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]} on PATH")
    section = (ROOT / "docs" / manual).read_text().split(f"\n## {heading}\n")[1].partition("\n## ")[0]
    code = re.search(f"```{language}\n(.*?)```", section, re.DOTALL)[1]
    environment = stack.env | {"TPIPE_URL": stack.url, "TPIPE_KEY": stack.api_key}
    return subprocess.check_output([*command, code], env=environment, text=True)

"""What is installed is whole: the wheel, the pins and the list of dependencies."""

import ast
import re
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.stack import ROOT

PACKAGES = ("contexts", "pipelines", "tpipe_site")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def pins_in(file):
    lines = [line for line in (ROOT / file).read_text().splitlines() if not line.startswith("#")]
    pins = [pin for pin in map(Requirement, lines) if not pin.marker or pin.marker.evaluate()]
    return {pin.name: str(pin.specifier).removeprefix("==") for pin in pins}


def needed(requirements, extras=("",)):
    """The requirements that apply here, and all that they bring in."""
    for need in map(Requirement, requirements):
        if need.name == PROJECT["name"]:
            yield from needed([each for extra in need.extras for each in EXTRAS[extra]])
        elif not need.marker or any(need.marker.evaluate({"extra": extra}) for extra in extras):
            yield need
            yield from needed(metadata.requires(need.name) or (), ("", *need.extras))


@pytest.mark.parametrize(("file", "more"), [("requirements.txt", []), ("requirements-dev.txt", EXTRAS["dev"])])
def test_the_pins_are_exactly_what_the_project_needs(file, more):
    pins, needs = pins_in(file), set(needed([*PROJECT["dependencies"], *more]))

    assert set(pins) == {canonicalize_name(need.name) for need in needs}, "Run .ci/pin"
    assert [need for need in needs if not need.specifier.contains(pins[canonicalize_name(need.name)], True)] == []
    assert pins.items() <= pins_in("requirements-dev.txt").items()


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_package_that_the_product_imports_is_listed():
    optional = [need for extra, needs in EXTRAS.items() if extra != "dev" for need in needs]
    listed = {canonicalize_name(Requirement(need).name) for need in [*PROJECT["dependencies"], *optional]}
    modules = {name for package in PACKAGES for file in (ROOT / package).rglob("*.py") for name in imported_by(file)}
    makers = metadata.packages_distributions()

    foreign = modules - set(PACKAGES) - sys.stdlib_module_names
    assert "django" in foreign
    assert {name for name in foreign if listed.isdisjoint(map(canonicalize_name, makers.get(name, [name])))} == set()


def test_the_wheel_runs_the_example_outside_the_checkout(stack, ask):
    def run(*command):
        subprocess.run(command, cwd=ROOT, env=stack.env, check=True)

    del stack.env["PYTHONPATH"]
    venv = stack.folder / "venv"
    run(sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={stack.folder}")
    (wheel,) = stack.folder.glob("*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-deps", "--no-index", wheel)
    # The dependencies are borrowed. A path named in a .pth file does not bring in the checkout's own .pth file.
    Path(sysconfig.get_path("purelib", vars={"base": venv}), "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    ask(stack.up(command=(venv / "bin/tpipe", "up")))

    login = stack.request("GET", "/admin/login/").body.decode()
    assets = re.findall(r'"(/static/[^"]+)"', login)
    assert "/static/pipelines/keyboard.js" in assets
    assert {stack.request("GET", asset).status for asset in assets} == {200}
    script = "from django.template.loader import get_template as find; print(find('admin/pipelines/run.html').origin)"
    found = subprocess.check_output([venv / "bin/tpipe", "shell", "-v0", "-c", script], env=stack.env, cwd=stack.folder)
    assert found.startswith(bytes(venv))
    packed = {Path(name).name for name in zipfile.ZipFile(wheel).namelist()}
    sources = (file for folder in (*PACKAGES, "templates", "examples") for file in (ROOT / folder).rglob("*.*"))
    assert {file.name for file in sources if file.suffix != ".pyc"} <= packed

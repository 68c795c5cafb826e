"""However the site ends, nothing is left running and the next start needs no clean-up."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.stack import is_running, wait_for


def test_every_kind_of_stop_leaves_nothing_and_keeps_the_credentials(stack, ask):
    stack.up()
    secret_key = (stack.home / "secret-key").read_text()

    for number in (signal.SIGTERM, signal.SIGINT):
        processes = stack.processes()
        assert stack.stop(number) == 0
        wait_for(lambda processes=processes: not any(map(is_running, processes)), "every process to end", timeout=5)
        assert "Traceback" not in stack.logs
        stack.up()

    processes = stack.processes()
    stack.supervisor.kill()
    wait_for(lambda: not any(map(is_running, processes)), "the orphans to end")
    assert stack.health() is None

    stack.up()
    stack.kill_everything()
    stack.up()
    ask(stack)
    assert stack.logs.count("API key:") == 1
    assert (stack.home / "secret-key").read_text() == secret_key


def test_a_first_start_that_keeps_being_killed_still_ends_with_working_credentials(stack, ask):
    for reached in (lambda: any(stack.home.glob("postgres-draft-*")), lambda: stack.cluster.pid, stack.health):
        stack.up(wait=False)
        wait_for(reached)
        stack.kill_everything()
    stack.up()
    ask(stack)
    login = f"authenticate(username='admin', password={stack.admin_password!r})"
    assert stack.python(f"from django.contrib.auth import authenticate; print({login})") == "admin"


GATE_HOOK = """
import pathlib, time
from pipelines.hooks import hook

@hook("gate")
def gate(content):
    print("at the gate", flush=True)
    while not pathlib.Path("open").exists():
        time.sleep(0.05)
"""


def test_sigterm_lets_a_waiting_client_have_its_answer(stack):
    (stack.folder / "gate.py").write_text(GATE_HOOK)
    stack.env |= {"TPIPE_HOOK_MODULES": "gate", "PYTHONPATH": str(stack.folder)}
    stack.up()
    definition = {"name": "gated", "steps": [{"name": "wait", "hooks": {"transform": [{"use": "gate"}]}}]}
    assert stack.api("POST", "pipelines/", definition).status == 201
    with ThreadPoolExecutor() as client:
        answer = client.submit(stack.api, "POST", "pipelines/gated/runs/?wait=60", {"input": "Hello"})
        wait_for(lambda: "at the gate" in stack.logs)
        stack.supervisor.terminate()
        wait_for(lambda: "Warm shutdown" in stack.logs)
        (stack.folder / "open").touch()
        assert answer.result().json["status"] == "succeeded"
    assert stack.supervisor.wait(60) == 0


SUPERVISE = """
import os, sys
from tpipe_site.launcher.supervisor import Supervisor
with Supervisor(drain_seconds=float(sys.argv[1])) as supervisor:
    supervisor.start("test", ["sh", "-c", sys.argv[2]], os.environ)
    print("supervising", flush=True)
    supervisor.wait_until(lambda: False)
"""


def supervise(stack, drain_seconds, script):
    stack.supervisor = stack.spawn(sys.executable, "-c", SUPERVISE, str(drain_seconds), script)
    wait_for(lambda: "supervising" in stack.logs)


def test_sigterm_lets_a_child_finish_its_work(stack):
    supervise(stack, 60, "trap 'sleep 0.3; echo finished; exit' TERM; echo working; while :; do sleep 0.05; done")
    wait_for(lambda: "working" in stack.logs)
    assert stack.stop() == 0
    assert "finished" in stack.logs


@pytest.mark.parametrize(("drain_seconds", "signals"), [(0.2, 1), (600, 2)])
def test_a_child_that_will_not_stop_is_ended_by_the_deadline_or_a_second_signal(stack, drain_seconds, signals):
    supervise(stack, drain_seconds, "trap 'echo asked' TERM; echo working; while :; do sleep 0.05; done")
    wait_for(lambda: "working" in stack.logs)
    processes = stack.processes()
    if signals == 2:
        stack.supervisor.terminate()
        wait_for(lambda: "asked" in stack.logs)
    assert stack.stop() == 0
    wait_for(lambda: not any(map(is_running, processes)), timeout=5)


def test_a_child_that_cannot_start_is_reported(stack):
    supervise(stack, 1, "exit 3")
    assert stack.supervisor.wait(60) == 1
    assert "The test process cannot start" in stack.logs

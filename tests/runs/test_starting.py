"""Getting a run under way: on the caller's thread, from a backlog, and after its pipeline has changed."""

import multiprocessing
import threading
import time

import pytest
from django.db import transaction
from django.forms.models import model_to_dict

from contexts.access import PYTHON
from contexts.core.errors import BadInput, NotFound
from contexts.storage.ahead import SentAhead
from pipelines.hooks import hook, registry
from pipelines.models import Run
from pipelines.runs import cancel_run, run_now, start_run, wait_for_run, waking, worker
from pipelines.runs.background import ReusedThreads
from pipelines.runs.queue import SEVERAL, SUSPECT_LOSSES, claim_run, claim_several
from pipelines.services.pipelines import delete_pipeline
from tests.runs.conftest import LOG_INPUT, MEANWHILE, at_once, define
from tests.support.pipelines import store_pipeline, values
from tests.support.stack import wait_for


def say(text, **fields):
    store_pipeline({"name": "job", "steps": [{"model": "preview", "user_prompt": text}], **fields})


@pytest.mark.parametrize("text", ["{{ input }}", "{{ metadata.nothing }}"], ids=["succeeded", "failed"])
def test_run_now_gives_the_run_as_it_is_stored(text):
    say(text)
    run = run_now("job", "Hello")

    assert run.status == ("succeeded" if "input" in text else "failed")
    assert model_to_dict(run) == model_to_dict(Run.objects.get())


def test_run_now_holds_a_lease_so_that_a_worker_takes_over_only_if_it_dies(meanwhile):
    store_pipeline({"name": "job", "steps": [{"hooks": {"transform": [MEANWHILE]}}]})
    seen = []
    meanwhile(lambda: seen.extend([claim_run(), Run.objects.get()]))
    run_now("job")

    assert seen[0] is None
    assert (seen[1].status, seen[1].attempt) == ("running", 1)
    assert seen[1].lease_until > seen[1].started_at


def test_run_now_waits_for_its_turn_on_a_page():
    define("job", LOG_INPUT)
    first = start_run("job", "first", wake=False)

    def give_way():
        wait_for(lambda: Run.objects.filter(input="second", status="queued").exists())
        cancel_run(first.pk)

    second, _ = at_once(lambda: run_now("job", "second"), give_way)

    assert second.started_at > Run.objects.get(pk=first.pk).finished_at
    assert values("world") == {"log": "second"}


def test_ctrl_c_cancels_run_now():
    @hook("interrupt")
    def interrupt(content):
        raise KeyboardInterrupt

    try:
        store_pipeline({"name": "job", "steps": [{"hooks": {"transform": [{"use": "interrupt"}]}}]})
        with pytest.raises(KeyboardInterrupt):
            run_now("job")
    finally:
        del registry["interrupt"]
    assert Run.objects.get().status == "cancelled"


def test_also_when_it_comes_in_the_middle_of_a_statement(monkeypatch):
    store_pipeline({"name": "job", "steps": [{"model": "preview"}] * 2})
    send = SentAhead.send

    def interrupted(*arguments):
        send(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(SentAhead, "send", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run_now("job", "Hello")
    assert Run.objects.get().status == "cancelled"


def test_run_now_is_refused_inside_a_transaction():
    say("Hello")
    with transaction.atomic():
        with pytest.raises(transaction.TransactionManagementError, match="start_run"):
            run_now("job")
        assert not Run.objects.exists()


def test_a_run_always_gets_its_pipeline_as_it_now_is():
    say("{{ vars.a }}", vars={"a": {"default": "old"}})
    assert run_now("job").output == "old"
    say("{{ vars.a }}", vars={"a": {"default": "new"}})
    assert run_now("job").output == "new"
    say("{{ vars.b }}", vars={"b": {}})
    with pytest.raises(BadInput, match=r"vars\.b"):
        run_now("job")
    say("no variables")
    assert run_now("job").output == "no variables"
    delete_pipeline("job", actor=PYTHON)
    with pytest.raises(NotFound):
        run_now("job")


def test_and_its_model(model):
    store_pipeline({"name": "job", "steps": [{"model": "fake"}]})
    assert run_now("job", "Hello").cost > 0
    model.row.input_price = model.row.output_price = 0
    model.row.save()
    assert run_now("job", "Hello").cost == 0


def test_a_backlog_is_claimed_in_order_with_one_run_for_each_page():
    define("job", LOG_INPUT, page="{{ vars.page }}")
    start_run("job", "scheduled", {"page": "s"}, priority=Run.Priority.SCHEDULED)
    start_run("job", "suspect", {"page": "x"}, losses=SUSPECT_LOSSES)
    for number in range(SEVERAL + 1):
        start_run("job", f"{number} first", {"page": f"p{number}"})
        start_run("job", f"{number} second", {"page": f"p{number}"})

    assert [claim.run.input for claim in claim_several()] == [f"{number} first" for number in range(SEVERAL)]
    assert [claim.run.input for claim in claim_several()] == [f"{SEVERAL} first"]
    assert claim_several() == []
    assert [claim.run.input for claim in iter(claim_run, None)] == ["suspect", "scheduled"]


def test_a_thread_is_used_again_once_it_is_free_and_never_before():
    threads, used, go_on = ReusedThreads(), [], threading.Event()

    def work():
        used.append(threading.current_thread())
        go_on.wait(30)

    threads.start(work), threads.start(work)
    wait_for(lambda: len(set(used)) == 2)
    go_on.set()
    wait_for(lambda: len(threads._idle) == 2)
    threads.start(work)
    wait_for(lambda: len(used) == 3)
    assert len(set(used)) == 2


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_forked_process_gives_no_work_to_its_parents_threads():
    threads, forking = ReusedThreads(), multiprocessing.get_context("fork")
    threads.start(lambda: None)
    wait_for(lambda: threads._idle)
    done = forking.Event()
    child = forking.Process(target=lambda: (threads.start(done.set), done.wait(5)))
    child.start()
    child.join()

    assert done.is_set()


def test_a_hook_that_leaves_a_transaction_open_spoils_no_later_run(serve):
    @hook("untidy")
    def untidy(content):
        transaction.atomic().__enter__()
        raise ValueError

    try:
        store_pipeline({"name": "untidy", "steps": [{"hooks": {"transform": [{"use": "untidy"}]}}]})
        say("Hello")
        spoiled = start_run("untidy", wake=False)
        serving = serve(slots=1)
        wait_for(lambda: serving._run_threads._idle)
        cancel_run(spoiled.pk)
        later = wait_for_run(start_run("job", wake=False), 30)
    finally:
        del registry["untidy"]
    assert (later.status, later.attempt) == ("succeeded", 1)


def test_a_suspect_run_is_not_left_behind_a_backlog(serve):
    say("Hello")
    runs = [start_run("job", wake=False, losses=SUSPECT_LOSSES * (number == 1)) for number in range(60)]
    serve(slots=64)
    runs = [wait_for_run(run, 60) for run in runs]

    assert sorted(runs, key=lambda run: run.started_at).index(runs[1]) <= SEVERAL + 1


def test_one_wake_up_serves_a_burst_because_the_worker_keeps_looking(serve, monkeypatch):
    say("Hello")
    for name in ("POLL_SECONDS", "IDLE_POLL_SECONDS", "ALERT_SECONDS"):
        monkeypatch.setattr(worker, name, 600)
    sent = []
    monkeypatch.setattr(waking, "ALERT_SECONDS", 600)
    monkeypatch.setattr(waking, "_quiet_until", 0.0)
    monkeypatch.setattr(waking, "_send", lambda: sent.append(serve()))
    for _ in range(3):
        assert wait_for_run(start_run("job"), 30).status == "succeeded"
        # Past the look that the end of a run brings.
        time.sleep(0.1)

    assert len(sent) == 1

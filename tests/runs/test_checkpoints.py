"""Checkpoints take short cuts, and none may let a run go on before its last step is committed."""

import threading
import time
from contextlib import suppress

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from contexts.storage.connection import query
from pipelines.models import Run, RunStep
from pipelines.providers import PreviewModel
from pipelines.runs import cancel_run, checkpoints, durable, run_now, start_run, together, wait_for_run
from pipelines.runs.durable import DurableHost
from pipelines.runs.ending import end_run
from pipelines.runs.queue import claim_run
from tests.runs.conftest import LOG_INPUT, MEANWHILE, at_once, define
from tests.support.pipelines import store_pipeline
from tests.support.stack import wait_for


@pytest.fixture(autouse=True)
def five_steps():
    store_pipeline({"name": "job", "steps": [{"name": f"s{number}", "model": "preview"} for number in range(5)]})


@pytest.fixture(params=["sent ahead", "in a batch"])
def short_cut(request, monkeypatch):
    if request.param == "in a batch":
        monkeypatch.setattr(checkpoints, "others_are_writing", lambda: True)


@pytest.fixture
def in_each_call(monkeypatch):
    """Give it a function, and every model call runs that on another connection. Gives the list of its results."""

    def install(look):
        seen, answer = [], PreviewModel.stream

        def stream(model, request, timeout):
            seen.extend(at_once(look))
            return answer(model, request, timeout=timeout)

        monkeypatch.setattr(PreviewModel, "stream", stream)
        return seen

    return install


@pytest.fixture
def slow_commits():
    query(
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.03); RETURN NULL; END'"
    )
    query("CREATE TRIGGER dawdle AFTER INSERT ON pipelines_runstep EXECUTE FUNCTION dawdle()")
    yield
    query("DROP FUNCTION dawdle CASCADE")


def commits(table="pipelines_runstep"):
    return {xmin for (xmin,) in query(f"SELECT xmin::text FROM {table}")}


def paths(run):
    return [record.path for record in run.records]


ALL_STEPS = ["s0", "s1", "s2", "s3", "s4"]


def test_a_model_is_called_only_once_every_earlier_step_is_committed(short_cut, slow_commits, in_each_call):
    committed = in_each_call(RunStep.objects.count)

    assert paths(run_now("job", "Hello")) == ALL_STEPS
    assert committed == [0, 1, 2, 3, 4]


def test_so_is_a_hook(short_cut, slow_commits, meanwhile):
    store_pipeline({"name": "hooked", "steps": [{"model": "preview"}, {"hooks": {"pre_init": [MEANWHILE]}}]})
    committed = []
    meanwhile(lambda: committed.append(RunStep.objects.count()))

    assert run_now("hooked", "Hello").status == "succeeded"
    assert committed == [1]


def test_a_run_that_was_cancelled_calls_no_more_models(short_cut, in_each_call):
    calls = in_each_call(lambda: cancel_run(Run.objects.get().pk))
    run = run_now("job", "Hello")

    assert (run.status, len(calls), paths(run)) == ("cancelled", 1, [])


def test_a_run_costs_two_statements_and_a_commit_for_each_step():
    connection.ensure_connection()
    run_now("job", "The first also looks its pipeline up, and prepares this connection.")
    Run.objects.all().delete()
    with CaptureQueriesContext(connection) as queries:
        run_now("job", "Hello")

    assert len(queries) == 2
    assert len(commits()) == 5
    assert commits("pipelines_run") < commits()


def test_the_short_cut_returns_after_a_rollback_has_dropped_its_statement():
    connection.ensure_connection()
    run_now("job", "Hello")
    with suppress(ZeroDivisionError), transaction.atomic():
        query("SELECT %(one)s::int", {"one": 1})
        raise ZeroDivisionError
    with CaptureQueriesContext(connection) as queries:
        run = run_now("job", "Hello")

    assert len(queries) == 3
    assert paths(run) == ALL_STEPS


def test_a_checkpoint_whose_connection_is_cut_is_stored_once(short_cut, slow_commits, in_each_call):
    calls = in_each_call(lambda: None)
    dawdling = (
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = %(db)s"
    )

    def cut():
        while not query(dawdling, {"db": connection.settings_dict["NAME"]}):
            pass

    run, _ = at_once(lambda: run_now("job", "Hello"), cut)

    assert (run.status, run.attempt, len(calls), paths(run)) == ("succeeded", 1, 5, ALL_STEPS)


def test_a_step_too_large_for_a_short_cut_is_stored():
    text = "word " * together.SMALL_CHARACTERS
    store_pipeline({"name": "large", "steps": [{"hooks": {"transform": [{"use": "set_text", "text": text}]}}] * 2})

    assert [record.output for record in run_now("large").records] == [text, text]


def test_the_last_step_is_kept_when_the_run_then_fails(monkeypatch):
    monkeypatch.setattr(DurableHost, "finish", lambda *_: 1 / 0)
    run = run_now("job", "Hello")

    assert (run.status, paths(run)) == ("failed", ALL_STEPS)


def test_busy_runs_share_commits_and_each_keeps_its_own_steps_and_totals(serve, slow_commits):
    started = [start_run("job", "word " * number, wake=False) for number in range(1, 25)]
    serve(slots=32)
    runs = [wait_for_run(run, 60) for run in started]

    for run in runs:
        assert (run.status, run.output, paths(run)) == ("succeeded", run.input, ALL_STEPS)
        assert {record.output for record in run.records} == {run.input}
        assert run.input_tokens == sum(record.spent.input_tokens for record in run.records)
    assert len(commits()) < 5 * len(runs) / 3
    assert len(commits("pipelines_run")) < len(runs)


def test_a_batch_passes_over_a_locked_run_and_an_attempt_that_was_replaced():
    runs = [start_run("job", wake=False) and claim_run().run for _ in range(3)]
    locked, done = threading.Event(), threading.Event()

    def hold_lock():
        with transaction.atomic():
            Run.objects.select_for_update().get(pk=runs[0].pk)
            locked.set()
            done.wait(30)

    def store():
        locked.wait(30)
        step = {"path": "s0", "visit": 1, "reusable": True, "record": "{}", "estimated": False}
        step |= dict.fromkeys(["input_tokens", "output_tokens", "cached_tokens", "cost"], 1)
        given = [step | {"run": str(run.pk), "attempt": attempt} for run, attempt in zip(runs, (1, 0, 1), strict=True)]
        waits = [together.join_batch(checkpoints.CHECKPOINT, one) for one in given]
        stored = [bool(wait()) for wait in waits]
        done.set()
        return stored

    assert at_once(hold_lock, store)[1] == [False, False, True]
    assert [step.run for step in RunStep.objects.all()] == [runs[2]]


@pytest.mark.parametrize("case", ["large", "no prepared statements", "follow-ups"])
def test_a_checkpoint_is_sent_without_waiting_for_what_follows_it(case, monkeypatch):
    text = "word " * (together.SMALL_CHARACTERS if case == "large" else 1)
    step = {"hooks": {"transform": [{"use": "set_text", "text": text}]}}
    rest = {"steps": [step], "on_success": [{"pipeline": "job"}]} if case == "follow-ups" else {"steps": [step, step]}
    store_pipeline({"name": "plain", **rest})
    connection.ensure_connection()
    run_now("job", "This prepares the connection.")
    RunStep.objects.all().delete()
    if case == "no prepared statements":
        monkeypatch.setattr(connection.connection, "prepare_threshold", None)
    committed, checkpoint = [], DurableHost.checkpoint

    def look_afterwards(host, record):
        checkpoint(host, record)
        committed.extend(at_once(lambda: wait_for(RunStep.objects.count)))

    monkeypatch.setattr(DurableHost, "checkpoint", look_afterwards)
    run_now("plain")

    assert committed[0] == 1


def test_waiting_for_a_commit_does_not_count_against_the_next_steps_timeout(monkeypatch):
    store_pipeline({"name": "timed", "steps": [{"model": "preview"}, {"model": "preview", "timeout": 1}]})
    monkeypatch.setattr(durable, "begin_checkpoint", lambda checkpoint: lambda: time.sleep(1.2))

    assert run_now("timed", "Hello").status == "succeeded"


def test_plans_made_while_the_tables_are_empty_use_their_indexes():
    define("turns", LOG_INPUT)
    query("VACUUM ANALYZE pipelines_run, pipelines_pageturn")
    scans = "SELECT sum(seq_scan) FROM pg_stat_xact_user_tables WHERE relname ~ '^pipelines_(run|pageturn)$'"
    with transaction.atomic():
        before = query(scans)
        start_run("turns", wake=False)
        end_run(claim_run().run.pk, Run.Status.FAILED)
        assert query(scans) == before


def test_none_of_a_runs_statements_is_planned_every_time():
    define("turns", LOG_INPUT)
    connection.ensure_connection()
    counts = "SELECT name, custom_plans FROM pg_prepared_statements"

    def plans_after_runs():
        for _ in range(8):
            run_now("job", "Hello"), run_now("turns", "Hello")
        return dict(query(counts))

    assert plans_after_runs() == plans_after_runs()

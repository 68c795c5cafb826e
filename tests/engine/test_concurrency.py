"""Threads, event loops and processes without Django."""

import asyncio
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from contexts.bank import ContextBank
from pipelines.engine import Pipe, PipelineError
from pipelines.providers import FunctionModel
from tests.support.engine import chain, echo, lore, pulling, put, says, sharing, window
from tests.support.pipelines import elements, values


@pytest.mark.django_db(transaction=True)
def test_one_pipeline_run_from_16_threads_mixes_nothing():
    together = threading.Barrier(16, timeout=30)

    def meet(request):
        together.wait()
        return request.messages[-1].content

    def note(content):
        content.context.add_lore_book_entry("name", content.text)
        content.page("tally").increment("runs").context_elements.append(content.text)
        first.pipe_metadata["owner"] = content.text

    first = sharing(Pipe(FunctionModel(meet))).set_transformation_function(note)
    second = sharing(Pipe(FunctionModel(meet))).auto_inject_context()
    pipeline = chain(first, second).set_context_window(window("given"))
    pipeline.use_global_context(["tally", "spare"])
    names = [f"user{number}" for number in range(16)]

    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(pipeline.execute, names))

    for name, result in zip(names, results, strict=True):
        assert result.steps[1].prompt == f"name: {name}\n- given\n\n## tally\nruns: 1\n- {name}\n\n{name}"
        assert result.metadata == {"owner": name}
    assert (values("tally"), sorted(elements("tally"))) == ({"runs": "16"}, sorted(names))


def test_async_callers_run_side_by_side_and_their_hooks_run_on_their_loop():
    async def main():
        together, loop = asyncio.Barrier(40), asyncio.get_running_loop()

        async def answer(request):
            await together.wait()
            return request.text

        async def save(content):
            assert asyncio.get_running_loop() is loop
            content.context.add_lore_book_entry("said", content.text)

        pipe = Pipe(FunctionModel(answer)).set_transformation_function(save)
        return await asyncio.wait_for(asyncio.gather(*(pipe.aexecute(str(number)) for number in range(40))), 30)

    assert [lore(result.context) for result in asyncio.run(main())] == [{"said": str(n)} for n in range(40)]


def test_a_plain_execute_awaits_async_hooks():
    async def refuse(content):
        return False

    with pytest.raises(PipelineError, match="validate hook 'refuse' rejected"):
        says("x").set_validator_function(refuse).execute()


def test_execute_inside_an_async_hook_says_to_await_instead_of_hanging():
    async def shout(content):
        return content.text.upper()

    inner = Pipe().set_transformation_function(shout)

    async def blocking(content):
        return inner.execute(content.text).text

    async def awaiting(content):
        return (await inner.aexecute(content.text)).text

    assert asyncio.run(Pipe().set_transformation_function(awaiting).aexecute("hi")).text == "HI"
    with pytest.raises(PipelineError, match=r"await aexecute\(\)"):
        asyncio.run(Pipe().set_transformation_function(blocking).aexecute("hi"))


def test_cancelling_the_caller_cancels_what_the_run_is_awaiting():
    async def main():
        started, cancelled = asyncio.Event(), asyncio.Event()

        async def silent(request):
            started.set()
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        task = asyncio.create_task(Pipe(FunctionModel(silent)).aexecute())
        await started.wait()
        task.cancel()
        await asyncio.wait_for(cancelled.wait(), 10)
        return task.cancelled()

    assert asyncio.run(main())


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("execute", [Pipe.execute, lambda pipe: asyncio.run(pipe.aexecute())], ids=["sync", "async"])
def test_async_hooks_reach_stored_pages_or_are_told_how(execute, monkeypatch):
    put("a", x="1")
    put("b", y="2")

    async def through_content(content):
        content.pull_page("a")
        page = await asyncio.to_thread(ContextBank.get_context_from_bank, "b")
        return content.lore("y", "b") + lore(page)["y"]

    async def directly(content):
        ContextBank.get_context_from_bank("a")

    with monkeypatch.context() as patch:
        patch.delenv("DJANGO_ALLOW_ASYNC_UNSAFE")
        assert execute(echo().set_pre_init_function(through_content)).text == "x: 1\n\n22"
        assert execute(pulling(echo(), "a")).text.startswith("x: 1")
        with pytest.raises(PipelineError, match=r"asyncio\.to_thread"):
            execute(Pipe().set_transformation_function(directly))


WITHOUT_DJANGO = """
import sys
from contexts.bank import ContextBank, StorageMode
from contexts.core import ContextWindow
from pipelines.engine import Pipe, Pipeline, PipelineError
from pipelines.providers import FunctionModel

ContextBank.emplace("world", ContextWindow().add_lore_book_entry("harbour", "Ilse"), mode=StorageMode.MEMORY_ONLY)
pipe = Pipe(FunctionModel(lambda request: request.text)).pull_global_context().set_page_key("world")
pipe.auto_inject_context().update_pipeline_context_on_exit()
pipe.set_transformation_function(lambda content: content.context.increment("asked"))
pipeline = Pipeline().add(pipe).use_global_context("world")
pipeline.execute("one")
print(pipeline.execute("harbour").text)
try:
    pipe.set_page_key("stored").execute()
except PipelineError as error:
    print(error)
assert "django" not in sys.modules
"""


def test_the_engine_runs_on_memory_pages_without_django():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DJANGO")}
    root = Path(__file__).parents[2]

    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_DJANGO], env=environment, cwd=root, text=True)

    assert printed.startswith("harbour: Ilse\nasked: 1\n\nharbour\n")
    assert "call django.setup() first" in printed

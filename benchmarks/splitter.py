"""Eight equally slow branches against one, in Python and stored: python -m benchmarks.splitter"""

import functools
import time
from collections.abc import Callable

from benchmarks.harness import heading, interleaved, milliseconds, report, throwaway_site

BRANCHES = 8
CALL_SECONDS = 0.5
ROUNDS = 7
TARGET = 1.2


def slow_answer(request: object) -> str:
    time.sleep(CALL_SECONDS)
    return "An opinion."


def in_python(branches: int) -> Callable[[], object]:
    from pipelines.engine import Pipe, Splitter
    from pipelines.providers import FunctionModel

    splitter = Splitter()
    for number in range(branches):
        pipe = Pipe(FunctionModel(slow_answer)).update_pipeline_context_on_exit()
        pipe.set_transformation_function(lambda content: content.context.increment("opinions"))
        splitter.add_branch(f"branch-{number}", pipe)
    return functools.partial(splitter.execute, "A proposal.")


def stored(branches: int) -> Callable[[], object]:
    """From queueing to write-back, with every checkpoint, and the model reached over HTTP."""
    from contexts.access import PYTHON
    from pipelines.runs import run_now
    from pipelines.services.pipelines import save_pipeline

    step = {"model": "slow", "page_keys": "notes", "hooks": {"transform": [{"use": "increment", "key": "opinions"}]}}
    splitter = {"kind": "splitter", "branches": [{"name": f"branch-{n}", "steps": [step]} for n in range(branches)]}
    name = f"branches-{branches}"
    save_pipeline({"name": name, "write_back": {"pages": ["notes"]}, "steps": [splitter]}, actor=PYTHON)

    def work() -> None:
        run = run_now(name, "A proposal.")
        if run.status != "succeeded":
            raise RuntimeError(run.error)

    return work


def compare(what: str, make: Callable[[int], Callable[[], object]]) -> None:
    times = interleaved({"one": make(1), "many": make(BRANCHES)}, ROUNDS)
    ratio = times["many"] / times["one"]
    figure = f"{times['many']:.0f} ms against {times['one']:.0f} ms: {ratio:.2f}x"
    report(what, figure, f"at most {TARGET}x", ratio <= TARGET)


def mapping(items: int) -> None:
    from pipelines.engine import Splitter

    splitter = Splitter().for_each(range(items))
    splitter.add_branch("each", lambda content: content.context.save_lore(f"item {content.text}", value="seen"))
    report(
        f"Mapping {items:,} items in Python, with no model", f"{milliseconds(splitter.execute) / items:.2f} ms an item"
    )


def main() -> None:
    throwaway_site()
    from pipelines.services.models import save_model
    from tests.support.fake_models import FakeOpenAI

    heading(f"Splitter: {BRANCHES} branches against one, each a {CALL_SECONDS:g} s model call")
    compare("In Python", in_python)
    with FakeOpenAI(slow_answer) as server:
        save_model({"name": "slow", "provider": "openai", "model_id": "any", "base_url": server.url})
        compare("Stored", stored)
    for items in (100, 10_000):
        mapping(items)


if __name__ == "__main__":
    main()

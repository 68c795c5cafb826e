"""How soon a streamed completion's first text arrives, through `./run`, and what open streams cost other requests.

python -m benchmarks.streams
"""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from openai import OpenAI

from benchmarks.harness import heading, milliseconds, report
from tests.streams.support import Follower, start, store
from tests.support.fake_models import FakeOpenAI, Fault
from tests.support.stack import Stack

ROUNDS = 40


def spread(times: list[float]) -> str:
    return f"median {statistics.median(times):.1f} ms, worst {max(times):.1f} ms"


def first_text(client: OpenAI, model: str) -> float:
    started = time.perf_counter()
    chunks = client.chat.completions.create(model=model, messages=[{"role": "user", "content": "Hello"}], stream=True)
    arrivals = [time.perf_counter() for chunk in chunks if chunk.choices and chunk.choices[0].delta.content]
    return (arrivals[0] - started) * 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Stack(folder) as stack, FakeOpenAI() as model:
        stack.up().api(
            "POST", "models/", {"name": "openai", "provider": "openai", "model_id": "m", "base_url": model.url}
        )
        site = OpenAI(base_url=f"{stack.url}/v1", api_key=stack.api_key)
        plain, remembering = store(stack, {"page_keys": ["world"]}), store(stack, conversation="talk")

        heading("First text, from a model that gives one word at once and the rest 0.2 s later")
        for what, client, name, at_once in (
            ("the model alone", OpenAI(base_url=model.url, api_key="none"), "m", 1),
            ("a pipeline with lore", site, plain, 1),
            ("a pipeline with a conversation", site, remembering, 1),
            ("a pipeline with lore, 20 at once", site, plain, 20),
        ):
            model.script(*[Fault.delay(0.2, midway=True)] * (ROUNDS + 1) * at_once)
            with ThreadPoolExecutor(at_once) as pool:
                count = (ROUNDS + 1) * at_once
                report(what, spread(list(pool.map(first_text, [client] * count, [name] * count))[at_once:]))

        heading("Reading a page")
        for count in (0, 200):
            model.script(hold := Fault.hold(midway=True))
            run = start(stack)
            followers = [Follower(stack, run) for _ in range(count)]
            times = [milliseconds(lambda: stack.api("GET", "pages/world/")) for _ in range(200)]
            report(f"with {count} streams open", spread(times))
            hold.release()
            for follower in followers:
                list(follower)


if __name__ == "__main__":
    main()

"""Putting a question to an agent, which may be a pipe, a pipeline or another container."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from contexts.core.errors import BadInput
from contexts.core.tokens import TokenCounter, estimate_tokens
from pipelines.engine.containers.answers import Answer
from pipelines.engine.content import Content
from pipelines.engine.errors import PipelineError
from pipelines.engine.execution import Frame, checkpointed, inside
from pipelines.engine.model import DEFAULT_CONTEXT_SIZE, Model
from pipelines.engine.pipe import Pipe
from pipelines.engine.pipeline import Pipeline
from pipelines.engine.records import Outcome, StepRecord
from pipelines.engine.step import Runnable, text_of
from pipelines.engine.step_run import StepRun

MAX_REASKS = 2


@dataclass(frozen=True)
class Question:
    """`read` raises BadInput for an answer that must be asked for again."""

    role: str
    instructions: str
    schema: dict[str, Any] | None
    read: Callable[[str], Answer]


def ask(run: StepRun, frame: Frame, agent: Runnable, question: Question, situation: str) -> Answer:
    """What the agent changed while giving an unusable answer is dropped with that answer."""
    name = agent.name or question.role
    if isinstance(agent, Pipe) and agent.model is not None:
        agent = _briefed(agent, question)
    else:
        situation = f"{question.instructions}\n\n{situation}"

    def problem_with(outcome: Outcome) -> str:
        try:
            question.read(outcome.output)
        except BadInput as error:
            return str(error)
        return ""

    def ask_again(record: StepRecord) -> Outcome:
        outcome, inner = first, frame.but(path=inside(record))
        for _ in range(MAX_REASKS):
            problem = problem_with(outcome)
            record.trace.notes.append(f"The answer could not be used: {problem}")
            correction = f"Your last answer cannot be used: {problem} Answer again, with only the JSON asked for."
            outcome = agent.run(inner, run.scope, f"{situation}\n\n{correction}", name)
            if not problem_with(outcome):
                return outcome
        raise PipelineError(
            f"the {question.role} agent gave no usable answer in {1 + MAX_REASKS} tries: "
            f"{problem_with(outcome)} It last said {outcome.output!r:.200}"
        )

    outcome = first = agent.run(frame, run.scope, situation, name)
    if problem_with(first):
        outcome, _ = checkpointed(frame, f"({name}, asked again)", "reask", ask_again)
    run.absorb(outcome)
    return question.read(outcome.output)


def _briefed(pipe: Pipe, question: Question) -> Pipe:
    """The instructions join the system prompt, which stays the same from turn to turn for providers' caches."""

    def system_prompt(content: Content) -> str:
        return f"{text_of(pipe.system_prompt, content)}\n\n{question.instructions}".lstrip()

    def user_prompt(content: Content) -> str:
        own = text_of(pipe.user_prompt or "", content)
        return own if content.input in own else f"{own}\n\n{content.input}".lstrip()

    briefed = copy.copy(pipe).set_system_prompt(system_prompt).set_user_prompt(user_prompt)
    if pipe.json_schema is None:
        briefed.json_schema, briefed.checks_json = question.schema, False
    return briefed


def capacity(agent: Runnable) -> tuple[int, TokenCounter]:
    """The context size and token counter of the smallest model that may be sent this agent's input."""
    model = min(_models(agent), key=lambda model: model.context_size, default=None)
    return (model.context_size, model.count_tokens) if model else (DEFAULT_CONTEXT_SIZE, estimate_tokens)


def _models(agent: Runnable) -> Iterator[Model]:
    if isinstance(agent, Pipe):
        yield from filter(None, (agent.model, agent.fallback_model))
    elif isinstance(agent, Pipeline):
        for step in agent.steps:
            yield from _models(step)
    elif isinstance(called := getattr(agent, "pipeline", None), Pipeline):
        yield from _models(called)

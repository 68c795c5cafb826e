"""When a model's text is certain to be passed on as it is, and so may be shown before its step has ended."""

from pipelines.actions import CHANGING_ACTIONS
from pipelines.engine import Pipe, Pipeline

_KEEP_TEXT = CHANGING_ACTIONS | {"set_metadata", "pull_page", "stop"}
_GO_ELSEWHERE = frozenset({"jump", "repeat"})


def keeps_answer(step: object, allowed_actions: frozenset[str] = _KEEP_TEXT | _GO_ELSEWHERE) -> bool:
    """Whether the step's output, if it calls its model and succeeds, is that model's text."""
    if not isinstance(step, Pipe) or step.model is None or step.json_schema is not None:
        return False
    if step.validator_pipe or step.transformation_pipe or step.hooks.get("validate"):
        return False
    later = (*step.hooks.get("post_generate", ()), *step.hooks.get("transform", ()))
    return all(hook.name in allowed_actions for hook in later)


def answering_step(pipeline: Pipeline) -> str:
    """The path of the last step, if whatever its model says is the run's output."""
    last = pipeline.steps[-1]
    return (last.name or "") if pipeline.output is None and keeps_answer(last, _KEEP_TEXT) else ""

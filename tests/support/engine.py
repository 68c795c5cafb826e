"""Shorthand for pipes written in Python."""

from contexts.bank import ContextBank
from contexts.core import ContextWindow
from pipelines.engine import Pipe, Pipeline
from pipelines.providers import FunctionModel


def window(*elements, **entries):
    made = ContextWindow()
    for key, value in entries.items():
        made.add_lore_book_entry(key, value)
    made.context_elements.extend(elements)
    return made


def put(key, *elements, **entries):
    ContextBank.emplace(key, window(*elements, **entries))


def lore(source):
    return {key: entry.value for key, entry in source.lore_book_keys.items()}


def echo(name=""):
    """A pipe that answers with its whole prompt."""
    return Pipe(FunctionModel(lambda request: request.text)).set_pipe_name(name).auto_inject_context()


def says(*answers, name=""):
    """A pipe that gives these answers in turn, and then the last one for ever."""
    left = list(answers)
    model = FunctionModel(lambda request: left.pop(0) if len(left) > 1 else left[0])
    return Pipe(model).set_pipe_name(name).auto_inject_context()


def sharing(pipe):
    return pipe.pull_pipeline_context().update_pipeline_context_on_exit()


def pulling(pipe, keys):
    return pipe.pull_global_context().set_page_key(keys)


def saving(*elements, page=None, **entries):
    """A pipe without a model that adds to the pipeline's context."""

    def save(content):
        for key, value in entries.items():
            content.page(page).add_lore_book_entry(key, value)
        content.page(page).context_elements.extend(elements)

    return sharing(Pipe()).set_transformation_function(save)


def chain(*steps):
    pipeline = Pipeline()
    for step in steps:
        pipeline.add(step)
    return pipeline

"""The one engine, for pipelines written in Python and for those stored in the database."""

from pipelines.engine.content import Content
from pipelines.engine.errors import PipelineError, WriteConflict
from pipelines.engine.pipe import Pipe
from pipelines.engine.pipeline import Pipeline, Result

__all__ = ["Content", "Pipe", "Pipeline", "PipelineError", "Result", "WriteConflict"]

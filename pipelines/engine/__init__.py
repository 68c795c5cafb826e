"""The one engine, for pipelines written in Python and for those stored in the database."""

from pipelines.engine.containers.manifold import Manifold
from pipelines.engine.containers.pump_station import PumpStation
from pipelines.engine.containers.splitter import Splitter
from pipelines.engine.content import Content
from pipelines.engine.errors import PipelineError, WriteConflict
from pipelines.engine.pipe import Pipe
from pipelines.engine.pipeline import Pipeline, Result

__all__ = [
    "Content",
    "Manifold",
    "Pipe",
    "Pipeline",
    "PipelineError",
    "PumpStation",
    "Result",
    "Splitter",
    "WriteConflict",
]

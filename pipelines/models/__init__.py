"""Rows. Read them freely; write through `pipelines.services` and `pipelines.runs`."""

from pipelines.models.definitions import LanguageModel, PipelineVersion, StoredPipeline
from pipelines.models.runs import ModelSlot, Run, RunPage, RunStep, Turn, Worker

__all__ = [
    "LanguageModel",
    "ModelSlot",
    "PipelineVersion",
    "Run",
    "RunPage",
    "RunStep",
    "StoredPipeline",
    "Turn",
    "Worker",
]

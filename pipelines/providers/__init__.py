"""Language models that a pipe can call."""

from pipelines.providers.local import FunctionModel, PreviewModel

__all__ = ["FunctionModel", "PreviewModel"]

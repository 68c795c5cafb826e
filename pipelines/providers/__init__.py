"""Language models that a pipe can call."""

from pipelines.providers.bedrock import BedrockModel
from pipelines.providers.context_sizes import known_context_size
from pipelines.providers.factory import PROVIDERS, make_model
from pipelines.providers.local import FunctionModel, PreviewModel
from pipelines.providers.openai import OpenAIModel

__all__ = [
    "PROVIDERS",
    "BedrockModel",
    "FunctionModel",
    "OpenAIModel",
    "PreviewModel",
    "known_context_size",
    "make_model",
]

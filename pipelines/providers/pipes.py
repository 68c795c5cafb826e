"""Pipes that build their own model, for code written as `BedrockPipe().set_model(...)`."""

from typing import Any, ClassVar, Self

from pipelines.engine.pipe import Pipe
from pipelines.providers.bedrock import BedrockModel
from pipelines.providers.openai import OpenAIModel
from pipelines.providers.remote import RemoteModel


class _ProviderPipe(Pipe):
    model_class: ClassVar[type[RemoteModel]]

    def __init__(self, model_id: str = "", **settings: Any) -> None:
        """`settings` are the model's other fields."""
        super().__init__()
        self._model_settings: dict[str, Any] = {}
        self._rebuild_model(model_id=model_id, **settings)

    def set_model(self, model_id: str) -> Self:
        return self._rebuild_model(model_id=model_id)

    def set_base_url(self, base_url: str) -> Self:
        return self._rebuild_model(base_url=base_url)

    def _rebuild_model(self, **changes: Any) -> Self:
        # Built anew from what the caller gave, so that a default name and context size follow the model id.
        settings = self._model_settings | changes
        self.model = self.model_class(**settings)
        self._model_settings = settings
        return self


class BedrockPipe(_ProviderPipe):
    model_class = BedrockModel

    def set_region(self, region: str) -> Self:
        return self._rebuild_model(region=region)


class OpenAIPipe(_ProviderPipe):
    model_class = OpenAIModel

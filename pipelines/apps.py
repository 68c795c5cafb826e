from importlib import import_module

from django.apps import AppConfig
from django.conf import settings
from django.utils.module_loading import autodiscover_modules


class PipelinesConfig(AppConfig):
    name = "pipelines"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        for module in ("pipelines.actions", *getattr(settings, "TPIPE_HOOK_MODULES", ())):
            import_module(module)
        autodiscover_modules("tpipe_hooks")

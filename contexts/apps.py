from django.apps import AppConfig
from django.conf import settings

from contexts.core.limits import LIMITS


class ContextsConfig(AppConfig):
    name = "contexts"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        for name, value in getattr(settings, "TPIPE_LIMITS", {}).items():
            setattr(LIMITS, name, value)

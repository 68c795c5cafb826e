"""The screens for pipelines, runs, schedules and models: their addresses, and the permission that each needs."""

from django.contrib import admin
from django.urls import URLPattern

from contexts.admin.base import ScreenAdmin, View, screen
from pipelines.admin import editor, models, runs, schedules, stored, versions, webhooks
from pipelines.models import LanguageModel, Run, Schedule, StoredPipeline, Webhook


class Screens(ScreenAdmin):
    def at(self, route: str, view: View, name: str, get: str = "", post: str = "") -> URLPattern:
        """A bare verb, such as `view`, is that permission on this model."""
        model = self.opts.model_name
        get, post = (f"pipelines.{need}_{model}" if need.isalpha() else need for need in (get, post))
        return screen(route, view, f"pipelines_{model}_{name}", get=get, post=post)

    def editing(self, listing: View, add: View, change: View, delete: View) -> list[URLPattern]:
        return [
            self.at("", listing, "changelist", get="view"),
            self.at("add/", add, "add", get="add", post="add"),
            self.at("<int:pk>/change/", change, "change", get="view", post="change"),
            self.at("<int:pk>/delete/", delete, "delete", post="delete"),
        ]


@admin.register(StoredPipeline)
class PipelineScreens(Screens):
    def get_urls(self) -> list[URLPattern]:
        return [
            *self.editing(stored.list_pipelines, editor.add_pipeline, editor.change_pipeline, stored.delete_pipeline),
            self.at("<int:pk>/run/", stored.run_pipeline, "run", get="pipelines.add_run", post="pipelines.add_run"),
            self.at("<int:pk>/versions/", versions.list_versions, "versions", get="view"),
            self.at("<int:pk>/versions/<int:number>/", versions.show_version, "version", get="view", post="change"),
        ]


@admin.register(Run)
class RunScreens(Screens):
    def get_urls(self) -> list[URLPattern]:
        return [
            self.at("", runs.list_runs, "changelist", get="view"),
            self.at("<uuid:pk>/change/", runs.show_run, "change", get="view"),
            self.at("<uuid:pk>/news/", runs.run_news, "news", get="view"),
            self.at("<uuid:pk>/cancel/", runs.cancel_run, "cancel", post="change"),
            self.at("<uuid:pk>/retry/", runs.retry_run, "retry", post="change"),
            self.at("step/<int:pk>/", runs.show_step, "step", get="view"),
        ]


@admin.register(Schedule)
class ScheduleScreens(Screens):
    def get_urls(self) -> list[URLPattern]:
        edit = schedules.edit_schedule
        return [
            *self.editing(schedules.list_schedules, edit, edit, schedules.delete_schedule),
            self.at("<int:pk>/pause/", schedules.pause_schedule, "pause", post="change"),
            self.at("<int:pk>/run/", schedules.run_schedule_now, "run", post="change"),
        ]


@admin.register(Webhook)
class WebhookScreens(Screens):
    def get_urls(self) -> list[URLPattern]:
        edit = webhooks.edit_webhook
        return [
            *self.editing(webhooks.list_webhooks, edit, edit, webhooks.delete_webhook),
            self.at("<int:pk>/resend/", webhooks.resend, "resend", post="change"),
        ]


@admin.register(LanguageModel)
class ModelScreens(Screens):
    def get_urls(self) -> list[URLPattern]:
        return self.editing(models.list_models, models.edit_model, models.edit_model, models.delete_model)

from django.urls import path

from pipelines.api import definitions, events, models, runs, schedules, webhooks

PIPELINE = "pipelines/<tpipe_key:name>/"

urlpatterns = [
    path("pipelines/", definitions.PipelinesView.as_view(), name="tpipe-pipelines"),
    path(PIPELINE, definitions.PipelineView.as_view()),
    path(f"{PIPELINE}runs/", runs.PipelineRunsView.as_view()),
    path(f"{PIPELINE}versions/", definitions.PipelineVersionsView.as_view()),
    path(f"{PIPELINE}versions/<tpipe_number:version>/", definitions.PipelineVersionView.as_view()),
    path("runs/", runs.RunsView.as_view(), name="tpipe-runs"),
    path("runs/<uuid:id>/", runs.RunView.as_view()),
    path("runs/<uuid:id>/events/", events.RunEventsView.as_view()),
    path("runs/<uuid:id>/cancel/", runs.CancelView.as_view()),
    path("runs/<uuid:id>/retry/", runs.RetryView.as_view()),
    path("models/", models.ModelsView.as_view(), name="tpipe-models"),
    path("models/<tpipe_key:name>/", models.ModelView.as_view()),
    path("webhooks/", webhooks.WebhooksView.as_view(), name="tpipe-webhooks"),
    path("webhooks/<tpipe_key:name>/", webhooks.WebhookView.as_view()),
    path("webhooks/<tpipe_key:name>/deliveries/", webhooks.DeliveriesView.as_view()),
    path("webhooks/<tpipe_key:name>/deliveries/<uuid:id>/resend/", webhooks.ResendView.as_view()),
    path("schedules/", schedules.SchedulesView.as_view(), name="tpipe-schedules"),
    path("schedules/<tpipe_key:name>/", schedules.ScheduleView.as_view()),
    path("schedules/<tpipe_key:name>/run/", schedules.RunScheduleView.as_view()),
]

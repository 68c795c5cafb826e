"""Webhooks and their deliveries."""

import uuid
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse

from contexts.admin.base import find, show
from contexts.admin.paging import ROWS, url_with
from contexts.core.json_io import convert
from pipelines.admin.common import done
from pipelines.admin.row_form import DefinitionForm
from pipelines.models import Delivery, Webhook
from pipelines.services import webhooks
from pipelines.services.pipelines import users_of


class WebhookForm(DefinitionForm[Webhook]):
    kind = Webhook
    together = (("address", "secret_env"),)

    def store(self, values: dict[str, Any], row: Webhook | None) -> Webhook:
        return webhooks.save_webhook(values, row)


WebhookForm.base_fields |= forms.fields_for_model(Webhook, webhooks.WEBHOOK_FIELDS)


def list_webhooks(request: HttpRequest) -> HttpResponse:
    rows = [(one, one.deliveries.defer("body").order_by("-id").first()) for one in Webhook.objects.order_by("name")]
    return show(request, "admin/pipelines/webhooks.html", "Webhooks", rows=rows)


def edit_webhook(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    form = WebhookForm(request, pk)
    if saved := form.save():
        return saved
    webhook = form.row
    deliveries = webhook.deliveries.defer("body") if webhook else Delivery.objects.none()
    if status := request.GET.get("status"):
        deliveries = deliveries.filter(status=status)
    if below := request.GET.get("below"):
        deliveries = deliveries.filter(pk__lt=convert(below, uuid.UUID))
    found = list(deliveries.order_by("-id")[: ROWS + 1])
    return form.show(
        users=webhook and users_of("webhook", webhook.name),
        statuses=Delivery.Status.choices,
        deliveries=found[:ROWS],
        first_url=below and url_with(request, below=None),
        next_url=len(found) > ROWS and url_with(request, below=found[ROWS - 1].pk),
    )


def delete_webhook(request: HttpRequest, pk: int) -> HttpResponse:
    name = find(Webhook.objects.all(), pk=pk).name
    webhooks.delete_webhook(name)
    return done(request, f"Deleted the webhook “{name}”.", "webhook_changelist")


def resend(request: HttpRequest, pk: int) -> HttpResponse:
    webhooks.resend(find(Webhook.objects.all(), pk=pk), convert(request.POST.get("delivery", ""), uuid.UUID))
    return done(request, "It will be sent again in a moment, with the same id.", "webhook_change", pk)

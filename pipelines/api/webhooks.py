import uuid
from typing import Any

from contexts.api.access import Need
from contexts.api.base import ApiView, Operation
from contexts.api.paging import ListQuery
from contexts.api.shapes import fields_of, fields_of_model, given, list_of, output, partial
from pipelines.models import Delivery, Webhook
from pipelines.services.webhooks import WebhookFields, delete_webhook, get_webhook, resend, save_webhook

# Whoever can point a webhook at another server can read the runs that it is sent.
VIEW, ADD, CHANGE, DELETE = (
    Need(("admin",), f"pipelines.{verb}_webhook", unlimited=True) for verb in ("view", "add", "change", "delete")
)

WRITABLE = fields_of(WebhookFields)
WebhookBody = output("Webhook", {"url": str, **WRITABLE})
NewWebhook = partial("NewWebhook", WRITABLE, required=WRITABLE, echoing=WebhookBody)
WebhookEdit = partial("WebhookEdit", WRITABLE, echoing=WebhookBody)
COLUMNS = fields_of_model(Delivery, ["status", "attempts", "result", "created_at", "due_at"])
DeliveryBody = output("Delivery", {"id": uuid.UUID, "run": uuid.UUID, **COLUMNS})


def present_delivery(delivery: Delivery) -> Any:
    return DeliveryBody(delivery.pk, delivery.run_id, *(getattr(delivery, name) for name in COLUMNS))


class WebhookBase(ApiView):
    def present(self, webhook: Webhook) -> Any:
        return WebhookBody(self.url("webhooks", webhook.name), *(getattr(webhook, name) for name in WRITABLE))


class WebhooksView(WebhookBase):
    @Operation(VIEW, list_of(WebhookBody), query=ListQuery)
    def get(self, query: ListQuery) -> Any:
        """List webhooks, in order of name"""
        return self.listing(query, Webhook.objects.all(), "name", self.present)

    @Operation(ADD, WebhookBody, 201, body=NewWebhook)
    def post(self, body: Any) -> Any:
        """Store an address that pipelines may call by name"""
        return self.created(self.present(save_webhook(given(body))))


class WebhookView(WebhookBase):
    @Operation(VIEW, WebhookBody)
    def get(self, name: str) -> Any:
        """Read a webhook"""
        return self.present(get_webhook(name))

    @Operation(CHANGE, WebhookBody, body=WebhookEdit)
    def patch(self, name: str, body: Any) -> Any:
        """Change the fields given"""
        return self.present(save_webhook(given(body), get_webhook(name)))

    @Operation(DELETE)
    def delete(self, name: str) -> None:
        """Delete a webhook that no pipeline uses, and its deliveries"""
        delete_webhook(name)


class DeliveriesView(ApiView):
    @Operation(VIEW, list_of(DeliveryBody), query=ListQuery)
    def get(self, name: str, query: ListQuery) -> Any:
        """List a webhook's deliveries, newest first"""
        return self.listing(query, get_webhook(name).deliveries.defer("body"), "-id", present_delivery)


class ResendView(ApiView):
    @Operation(CHANGE, DeliveryBody)
    def post(self, name: str, id: uuid.UUID) -> Any:
        """Send a delivery again, with the same id"""
        return present_delivery(resend(get_webhook(name), id))

from typing import Any

from contexts.api.access import Need
from contexts.api.base import ApiView, Operation
from contexts.api.paging import ListQuery, where_given
from contexts.api.shapes import given, list_of, output, partial
from contexts.models import StoredMiniBank
from contexts.services import minibanks

VIEW = Need(("read",), "contexts.view_storedminibank")
ADD, CHANGE, DELETE = (Need(("write",), f"contexts.{verb}_storedminibank") for verb in ("add", "change", "delete"))

WRITABLE = {"name": str, "pages": list[str]}
MiniBankBody = output("MiniBank", {"url": str, **WRITABLE})
NewMiniBank = partial("NewMiniBank", WRITABLE, required=["name"], echoing=MiniBankBody)
WholeMiniBank = partial("WholeMiniBank", WRITABLE, required=["pages"], echoing=MiniBankBody)
MiniBankEdit = partial("MiniBankEdit", WRITABLE, echoing=MiniBankBody)


class MiniBankQuery(ListQuery, kw_only=True):
    page: str = ""


class MiniBankBase(ApiView):
    def present(self, bank: StoredMiniBank) -> Any:
        return MiniBankBody(self.url("minibanks", bank.name), bank.name, bank.pages)


class MiniBanksView(MiniBankBase):
    @Operation(VIEW, list_of(MiniBankBody), query=MiniBankQuery)
    def get(self, query: MiniBankQuery) -> Any:
        """List MiniBanks, in order of name"""
        rows = StoredMiniBank.objects.visible_to(self.actor).filter(**where_given(members__key=query.page))
        return self.listing(query, rows.prefetch_related("members"), "name", self.present)

    @Operation(ADD, MiniBankBody, 201, body=NewMiniBank)
    def post(self, body: Any) -> Any:
        """Name an ordered set of pages"""
        return self.created(self.present(minibanks.create_minibank(body.name, body.pages or [], actor=self.actor)))


class MiniBankView(MiniBankBase):
    @Operation(VIEW, MiniBankBody)
    def get(self, name: str) -> Any:
        """Read a MiniBank"""
        return self.present(minibanks.get_minibank(name, actor=self.actor))

    @Operation(CHANGE, MiniBankBody, body=WholeMiniBank)
    def put(self, name: str, body: Any) -> Any:
        """Replace a MiniBank's pages"""
        return self.update(name, given(body))

    @Operation(CHANGE, MiniBankBody, body=MiniBankEdit)
    def patch(self, name: str, body: Any) -> Any:
        """Change the fields given"""
        return self.update(name, given(body))

    @Operation(DELETE)
    def delete(self, name: str) -> None:
        """Delete a MiniBank
        Its pages stay.
        """
        minibanks.delete_minibank(name, actor=self.actor)

    def update(self, name: str, fields: dict[str, Any]) -> Any:
        pages, new_name = fields.get("pages"), fields.get("name")
        return self.present(minibanks.update_minibank(name, actor=self.actor, pages=pages, new_name=new_name))

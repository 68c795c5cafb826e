"""The routes of a remote `ContextBank`. A write with an Idempotency-Key is applied once, for an hour."""

from dataclasses import replace

from contexts.api.access import CREATE, DELETE, READ, WRITE
from contexts.api.base import ApiView, Operation
from contexts.api.minibanks import ADD as ADD_MINIBANK
from contexts.api.minibanks import CHANGE as CHANGE_MINIBANK
from contexts.remote import wire
from contexts.services import syncing
from contexts.services.leases import release_lease, take_lease
from contexts.services.updates import page_updates

ONCE = ("Idempotency-Key",)


class SyncBase(ApiView):
    @property
    def request_id(self) -> str:
        return self.request.headers.get(ONCE[0], "")


class SyncReadView(SyncBase):
    @Operation(READ, wire.ReadAnswer, body=wire.ReadRequest)
    def post(self, body: wire.ReadRequest) -> wire.ReadAnswer:
        """Catch copies of pages up, all to one moment
        Send `{}` for a page of which you hold no copy.
        """
        return wire.ReadAnswer(page_updates(body.pages, actor=self.actor))


class SyncLeaseView(SyncBase):
    @Operation(replace(WRITE, also="read"), wire.LeaseAnswer, body=wire.LeaseRequest)
    def post(self, body: wire.LeaseRequest) -> wire.LeaseAnswer:
        """Wait for a turn at writing pages
        While `granted` is false, ask again: the holder keeps its place. Only other holders wait for a lease.
        """
        self.actor.check(body.read)
        granted = take_lease(body.pages, body.holder, actor=self.actor)
        return wire.LeaseAnswer(granted, page_updates(body.read, actor=self.actor) if granted else {})


class SyncReleaseView(SyncBase):
    @Operation(WRITE, body=wire.ReleaseRequest)
    def post(self, body: wire.ReleaseRequest) -> None:
        """Give a lease back without writing"""
        release_lease(body.holder, actor=self.actor)


class SyncWriteView(SyncBase):
    @Operation(WRITE, wire.WriteAnswer, body=wire.WriteRequest, headers=ONCE, may_be_stale=True)
    def post(self, body: wire.WriteRequest) -> wire.WriteAnswer:
        """Apply changes to pages, all or none
        A missing page is created, and the holder's lease ends. `truncate` and `position` are history's, and refused.
        """
        for need in (CREATE, *((ADD_MINIBANK, CHANGE_MINIBANK) if body.minibank is not None else ())):
            self.caller.check(need)
        return syncing.write_pages(body, actor=self.actor, request_id=self.request_id)


class SyncWriteBackView(SyncBase):
    @Operation(WRITE, wire.WriteBackAnswer, body=wire.WriteBackRequest, headers=ONCE, may_be_stale=True)
    def post(self, body: wire.WriteBackRequest) -> wire.WriteBackAnswer:
        """Write back the changes of a pipeline that ran elsewhere
        Locked entries, review and conflicts are judged as for a run here. The holder's lease ends.
        """
        self.caller.check(CREATE)
        return syncing.write_back_run(body, actor=self.actor, request_id=self.request_id)


class SyncDeleteView(SyncBase):
    @Operation(DELETE, wire.DeleteAnswer, body=wire.DeleteRequest, headers=ONCE)
    def post(self, body: wire.DeleteRequest) -> wire.DeleteAnswer:
        """Move a page to the bin, if there is one"""
        return syncing.delete_if_present(body, actor=self.actor, request_id=self.request_id)

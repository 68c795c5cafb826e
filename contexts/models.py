"""Pages as rows. Read them freely; write only through `contexts.services`, which keeps versions and history."""

import uuid
from typing import Any

import msgspec
from django.db import models
from django.db.models import Q
from django.db.models.functions import Collate, Now

from contexts import remote_models  # noqa: F401 - Django finds an app's models through this module
from contexts.access import Actor
from contexts.core.changes import Change, decode_changes
from contexts.core.entry import LoreEntry, PageSettings


def within_prefixes(field: str, actor: Actor) -> Q:
    """The rows whose page key, in `field`, the actor may use."""
    return Q(*((f"{field}__startswith", prefix) for prefix in actor.prefixes), _connector=Q.OR)


def beyond_prefixes(field: str, actor: Actor) -> Q:
    return ~within_prefixes(field, actor) if actor.prefixes else Q(pk__in=[])


def containing(rows: models.QuerySet[Any], field: str, text: str) -> models.QuerySet[Any]:
    """The rows whose `field` contains `text`, in any case."""
    # Keys are stored under the "C" collation, which folds the case of ASCII alone.
    return rows.alias(foldable=Collate(field, "default")).filter(foldable__icontains=text) if text else rows


class PageQuerySet(models.QuerySet["Page"]):
    def live(self) -> "PageQuerySet":
        return self.filter(deleted_at=None)

    def visible_to(self, actor: Actor) -> "PageQuerySet":
        return self.filter(within_prefixes("key", actor))


class Page(models.Model):
    class StorageMode(models.TextChoices):
        MEMORY_AND_DISK = "MEMORY_AND_DISK", "Postgres, cached in each process"
        DISK_ONLY = "DISK_ONLY", "Postgres only"

    key = models.TextField(db_collation="C")
    # Caches trust this rather than the id, which a restored or emptied database may give to another page.
    uid = models.UUIDField(default=uuid.uuid4, editable=False)
    version = models.BigIntegerField(default=0, editable=False)
    storage_mode = models.CharField(max_length=20, choices=StorageMode, default=StorageMode.MEMORY_AND_DISK)
    options = models.JSONField(default=dict, editable=False)
    entry_count = models.IntegerField(default=0, editable=False)
    element_count = models.IntegerField(default=0, editable=False)
    turn_count = models.IntegerField(default=0, editable=False)
    next_position = models.BigIntegerField(default=0, editable=False)
    # Revisions up to this version have been pruned.
    pruned_version = models.BigIntegerField(default=0, editable=False)
    created_at = models.DateTimeField(db_default=Now(), editable=False)
    updated_at = models.DateTimeField(db_default=Now(), editable=False)
    # When a run last used it, as far as expiry has needed to know.
    used_at = models.DateTimeField(null=True, editable=False)
    deleted_at = models.DateTimeField(null=True, editable=False)

    objects = PageQuerySet.as_manager()

    class Meta:
        constraints = (models.UniqueConstraint(fields=["key"], condition=Q(deleted_at=None), name="live_page_key"),)
        indexes = (models.Index(fields=["key"], condition=Q(deleted_at__isnull=False), name="binned_page_key"),)

    def __str__(self) -> str:
        return self.key

    @property
    def settings(self) -> PageSettings:
        return msgspec.convert(self.options, PageSettings)

    @property
    def etag(self) -> str:
        return f"{self.uid.hex[:12]}-{self.version}"


class FormerKey(models.Model):
    """A key that a page had before a rename, by which a purge finds the runs and proposals of that time."""

    page = models.ForeignKey(Page, models.CASCADE, related_name="former_keys")
    key = models.TextField(db_collation="C")
    until = models.DateTimeField(db_default=Now())

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.key


class Purge(models.Model):
    """That some page was purged. It does not say which."""

    purged_by = models.TextField()
    purged_at = models.DateTimeField(db_default=Now())

    class Meta:
        default_permissions = ()
        permissions = (("purge_page", "Can purge page"),)

    def __str__(self) -> str:
        return f"purge {self.pk}"


class Entry(models.Model):
    page = models.ForeignKey(Page, models.CASCADE, related_name="entries", db_index=False)
    key = models.TextField(db_collation="C")
    value = models.TextField()
    weight = models.BigIntegerField()
    # The rest of a LoreEntry's fields, where they differ from their defaults.
    options = models.JSONField()
    position = models.BigIntegerField()
    # The page's version when this entry last changed.
    version = models.BigIntegerField()

    class Meta:
        verbose_name_plural = "entries"
        constraints = (models.UniqueConstraint(fields=["page", "key"], name="entry_key_per_page"),)
        indexes = (models.Index(fields=["page", "position"], name="entry_order"),)

    def __str__(self) -> str:
        return self.key

    @property
    def lore(self) -> LoreEntry:
        return msgspec.convert(self.options | {"key": self.key, "value": self.value, "weight": self.weight}, LoreEntry)

    @property
    def etag(self) -> str:
        return f"{self.page_id}-{self.version}"


class PageItem(models.Model):
    item_id = models.TextField(db_collation="C")
    text = models.TextField()
    position = models.BigIntegerField()

    class Meta:
        abstract = True
        constraints = (models.UniqueConstraint(fields=["page", "item_id"], name="%(class)s_id_per_page"),)
        indexes = (models.Index(fields=["page", "position"], name="%(class)s_order"),)

    def __str__(self) -> str:
        return self.text[:80]


class ContextElement(PageItem):
    page = models.ForeignKey(Page, models.CASCADE, related_name="elements", db_index=False)


class ConversationTurn(PageItem):
    page = models.ForeignKey(Page, models.CASCADE, related_name="turns", db_index=False)
    role = models.CharField(max_length=20)


class Revision(models.Model):
    """One write to a page: who made it, its changes, and the changes that undo it."""

    page = models.ForeignKey(Page, models.CASCADE, related_name="revisions", db_index=False)
    version = models.BigIntegerField()
    action = models.CharField(max_length=20)
    note = models.TextField(blank=True)
    author_kind = models.CharField(max_length=20)
    author_name = models.TextField(blank=True)
    change_count = models.IntegerField()
    changes_json = models.TextField()
    undo_json = models.TextField()
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        constraints = (models.UniqueConstraint(fields=["page", "version"], name="one_revision_per_version"),)

    def __str__(self) -> str:
        return f"version {self.version}"

    @property
    def author(self) -> str:
        return f"{self.author_kind} {self.author_name}".strip()

    @property
    def changes(self) -> list[Change]:
        return decode_changes(self.changes_json)

    @property
    def undo(self) -> list[Change]:
        """`undo[n]` reverses `changes[n]`, so they are applied last first."""
        return decode_changes(self.undo_json)


class MiniBankQuerySet(models.QuerySet["StoredMiniBank"]):
    def visible_to(self, actor: Actor) -> "MiniBankQuerySet":
        return self.exclude(pk__in=MiniBankPage.objects.filter(beyond_prefixes("key", actor)).values("minibank"))


class StoredMiniBank(models.Model):
    name = models.TextField(unique=True, db_collation="C")

    objects = MiniBankQuerySet.as_manager()

    class Meta:
        verbose_name = "MiniBank"

    def __str__(self) -> str:
        return self.name

    @property
    def pages(self) -> list[str]:
        return [member.key for member in self.members.all()]


class MiniBankPage(models.Model):
    """By key, as pipelines name pages: a page that is deleted and made again is still a member."""

    minibank = models.ForeignKey(StoredMiniBank, models.CASCADE, related_name="members")
    key = models.TextField(db_collation="C", db_index=True)
    position = models.IntegerField()

    class Meta:
        ordering = ("position",)
        constraints = (models.UniqueConstraint(fields=["minibank", "key"], name="page_once_per_minibank"),)

    def __str__(self) -> str:
        return self.key


class ProposalQuerySet(models.QuerySet["Proposal"]):
    def visible_to(self, actor: Actor) -> "ProposalQuerySet":
        hidden = ProposedChange.objects.filter(beyond_prefixes("page_key", actor))
        return self.exclude(pk__in=hidden.values("proposal"))


class Proposal(models.Model):
    """A run's changes, held for a curator to accept or reject together."""

    class Status(models.TextChoices):
        PENDING = "pending"
        ACCEPTED = "accepted"
        REJECTED = "rejected"

    status = models.CharField(max_length=20, choices=Status, default=Status.PENDING)
    reason = models.TextField()
    author_kind = models.CharField(max_length=20)
    author_name = models.TextField(blank=True, db_index=True)
    # The keys of the pages that its run used, so that a purge finds it after the run has been pruned.
    sources = models.JSONField(default=list)
    decided_by = models.TextField(blank=True)
    created_at = models.DateTimeField(db_default=Now())
    decided_at = models.DateTimeField(null=True)

    objects = ProposalQuerySet.as_manager()

    class Meta:
        indexes = (models.Index(fields=["status", "id"], name="proposal_queue"),)

    def __str__(self) -> str:
        return f"proposal {self.pk}"


class ProposedChange(models.Model):
    proposal = models.ForeignKey(Proposal, models.CASCADE, related_name="changes")
    page_key = models.TextField(db_collation="C")
    change_json = models.TextField()
    # Equal for changes that say the same thing, so that none is proposed twice.
    fingerprint = models.CharField(max_length=64)

    class Meta:
        ordering = ("id",)
        indexes = (models.Index(fields=["page_key", "fingerprint"], name="proposed_change_lookup"),)

    def __str__(self) -> str:
        return f"a change to {self.page_key}"

    @property
    def change(self) -> Change:
        return decode_changes(self.change_json)[0]

"""What the server keeps for programs that use it from elsewhere: remote banks, and TPipe's own client."""

from django.db import models


class _Internal(models.Model):
    class Meta:
        abstract = True
        default_permissions = ()


class LeaseTicket(_Internal):
    """A remote bank's place in the queue to write a page. The oldest that has not run out holds the lease."""

    page_key = models.TextField(db_collation="C")
    holder = models.CharField(max_length=64, db_collation="C")
    expires_at = models.DateTimeField()

    class Meta(_Internal.Meta):
        constraints = (models.UniqueConstraint(fields=["holder", "page_key"], name="one_ticket_per_holder"),)
        indexes = (models.Index(fields=["page_key", "id"], name="lease_queue"),)

    def __str__(self) -> str:
        return f"a ticket for {self.page_key}"


class Receipt(_Internal):
    """A write that has landed, so that the same request sent again is answered rather than applied."""

    digest = models.CharField(max_length=64, primary_key=True, db_collation="C")
    answer = models.TextField()
    expires_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.digest


class MemoryLock(_Internal):
    """Hides a page or an entry from TPipe's client, within the `prefixes` of the API key that set it."""

    # Of the name and the prefixes, so that keys with different limits never take each other's names.
    digest = models.CharField(max_length=64, primary_key=True, db_collation="C")
    name = models.TextField(db_collation="C", db_index=True)
    key = models.TextField()
    is_page = models.BooleanField()
    # The pages on which an entry is hidden. Empty means all.
    pages = models.JSONField()
    prefixes = models.JSONField()
    locked = models.BooleanField()

    def __str__(self) -> str:
        return self.name


class TodoList(_Internal):
    key = models.TextField(primary_key=True, db_collation="C")
    version = models.BigIntegerField(default=0)
    body_json = models.TextField()

    def __str__(self) -> str:
        return self.key

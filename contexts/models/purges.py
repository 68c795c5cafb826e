"""What a purge needs to find a page's traces, and the record that it leaves."""

from django.db import models
from django.db.models.functions import Now

from contexts.models.pages import Page


class FormerKey(models.Model):
    """A key that a page had before a rename. By it runs of that time find the page, and a purge finds them."""

    page = models.ForeignKey(Page, models.CASCADE, related_name="former_keys")
    key = models.TextField(db_collation="C")
    until = models.DateTimeField(db_default=Now())

    class Meta:
        default_permissions = ()
        indexes = (models.Index(fields=["key"], name="former_key_lookup"),)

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

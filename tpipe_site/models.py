import hashlib
import secrets

from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import ValidationError
from django.core.validators import MinValueValidator
from django.db import models
from django.db.models.functions import Now
from django.utils import timezone

from contexts.access import Actor
from contexts.core.checks import check_key
from contexts.core.errors import BadInput

SECRET_PREFIX = "tp_"


def digest_of(secret: str) -> str:
    """A secret is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()


def default_scopes() -> list[str]:
    return ["read", "write", "run"]


class ApiKey(models.Model):
    """Revoked, never deleted or renamed: its name owns runs and signs history, so no other key may take it."""

    class Scope(models.TextChoices):
        READ = "read", "Read pages, history and proposals"
        WRITE = "write", "Change pages, and decide proposals"
        RUN = "run", "Start runs, and read them"
        METRICS = "metrics", "Read the Prometheus metrics"
        ADMIN = "admin", "Everything, including models, definitions and prompts"

    name = models.CharField(max_length=200, unique=True, help_text="Shown in history and on runs. It is permanent.")
    digest = models.CharField(max_length=64, unique=True, editable=False)
    hint = models.CharField("starts with", max_length=12, editable=False)
    scopes = ArrayField(models.CharField(max_length=10, choices=Scope), default=default_scopes)
    page_prefixes = ArrayField(models.TextField(), default=list, blank=True)
    pipelines = ArrayField(models.TextField(), default=list, blank=True)
    rate_limit = models.PositiveIntegerField(
        null=True, blank=True, validators=[MinValueValidator(1)], help_text="Requests a minute. Blank for no limit."
    )
    expires_at = models.DateTimeField(null=True, blank=True)
    revoked_at = models.DateTimeField(null=True, editable=False)
    last_used_at = models.DateTimeField("last used", null=True, editable=False)
    created_at = models.DateTimeField(db_default=Now(), editable=False)

    class Meta:
        verbose_name = "API key"

    def __str__(self) -> str:
        return self.name

    @property
    def actor(self) -> Actor:
        return Actor("key", self.name, tuple(self.page_prefixes), tuple(self.pipelines))

    @property
    def state(self) -> str:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= timezone.now() else "active"

    def make_secret(self) -> str:
        """Replaces any earlier secret. This is the only time that it can be seen."""
        secret = SECRET_PREFIX + secrets.token_hex(32)
        self.digest, self.hint = digest_of(secret), secret[:9]
        return secret

    def clean(self) -> None:
        self.name = self.name.strip()
        for field, texts in (("page_prefixes", self.page_prefixes), ("pipelines", self.pipelines)):
            try:
                for text in texts:
                    check_key(text, field)
            except BadInput as error:
                raise ValidationError({field: error.message}) from None


class Tally(models.Model):
    """How often something has happened lately, counted across processes. The table is unlogged, so it is cheap."""

    name = models.CharField(max_length=64, primary_key=True)
    count = models.BigIntegerField()
    resets_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.name


class MetricTotal(models.Model):
    """One Prometheus sample, summed over every process that has ever run. It outlives the runs that it counts."""

    family = models.TextField()
    sample = models.TextField()
    labels = models.JSONField()
    value = models.FloatField()

    class Meta:
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=["sample", "labels"], name="one_total_per_sample"),)

    def __str__(self) -> str:
        return self.sample

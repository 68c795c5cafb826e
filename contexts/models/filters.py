"""Narrowing rows by their keys."""

from typing import Any

from django.db import models
from django.db.models import Q
from django.db.models.functions import Collate

from contexts.access import Actor


def within_prefixes(field: str, actor: Actor) -> Q:
    """The rows whose page key, in `field`, the actor may use."""
    return Q(*((f"{field}__startswith", prefix) for prefix in actor.prefixes), _connector=Q.OR)


def beyond_prefixes(field: str, actor: Actor) -> Q:
    return ~within_prefixes(field, actor) if actor.prefixes else Q(pk__in=[])


def containing(rows: models.QuerySet[Any], field: str, text: str) -> models.QuerySet[Any]:
    """The rows whose `field` contains `text`, in any case."""
    # Keys are stored under the "C" collation, which folds the case of ASCII alone.
    return rows.alias(foldable=Collate(field, "default")).filter(foldable__icontains=text) if text else rows

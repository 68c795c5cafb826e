"""Someone else's Django project. The test adds the manual's lines to it."""

from shop.celery import app  # noqa: F401

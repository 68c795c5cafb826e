"""The curator's screens."""

from contexts.admin import registry

__all__ = ["registry"]

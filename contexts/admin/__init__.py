"""The curator's screens."""

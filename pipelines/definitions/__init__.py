"""Pipelines as data: the format, its templates, and compiling it to the engine's objects."""

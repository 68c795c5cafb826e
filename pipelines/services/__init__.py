"""The one way to change stored models, pipelines and schedules. Errors are those of `contexts.core.errors`."""

"""The REST API for models, pipelines, runs and schedules."""

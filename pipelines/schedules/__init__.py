"""When schedules fire, and what a firing does. They are changed through `pipelines.services.schedules`."""

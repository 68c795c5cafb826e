"""Metrics and spans. Only web and worker processes start them."""

import functools

from django.conf import settings


@functools.cache
def start() -> None:
    from tpipe_site.telemetry import counting

    counting.start()
    if settings.TPIPE_TRACING:
        from tpipe_site.telemetry import tracing

        tracing.start()

from django.db import DatabaseError
from django.http import HttpRequest, JsonResponse
from django.views.decorators.cache import never_cache


@never_cache
def healthz(request: HttpRequest) -> JsonResponse:
    """200 once runs can be served, else 503 with the part that is missing."""
    try:
        from pipelines.runs import worker_is_alive

        status = "ok" if worker_is_alive() else "no worker is running"
    except DatabaseError:
        status = "the database cannot be reached"
    return JsonResponse({"status": status}, status=200 if status == "ok" else 503)

from django.core.wsgi import get_wsgi_application

from contexts.storage.purged import watch_for_purges
from tpipe_site import telemetry

application = get_wsgi_application()
telemetry.start()
watch_for_purges()

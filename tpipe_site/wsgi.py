from django.core.wsgi import get_wsgi_application

from tpipe_site import telemetry

application = get_wsgi_application()
telemetry.start()

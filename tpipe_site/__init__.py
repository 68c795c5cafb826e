"""The Django project that serves `contexts` and `pipelines`."""

import os

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "tpipe_site.settings")

"""For `celery -A kernelweb.celery worker`. The app itself is in search.broker."""

import os

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "kernelweb.settings")
django.setup()

from search.tasks import app  # noqa: E402

__all__ = ["app"]

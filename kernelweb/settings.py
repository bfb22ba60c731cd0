"""With no variables set, everything runs in one process on SQLite. docs/architecture.md lists them."""

import os
from pathlib import Path

from kernelweb import environment

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries templates/ and static/ inside this package; a checkout has them beside it.
_ASSETS = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent

DATA_DIR = environment.data_dir()
REDIS_URL = environment.redis_url()
_DATABASE_URL = os.environ.get("KERNELWEB_DATABASE_URL", "").strip()
# Without Redis, workers and runners are threads of the `kernelweb` command.
EMBEDDED = not REDIS_URL

if REDIS_URL or _DATABASE_URL:
    SECRET_KEY = environment.required_secret_key()
else:
    SECRET_KEY = os.environ.get("KERNELWEB_SECRET_KEY") or environment.generated_secret_key(DATA_DIR)
DEBUG = os.environ.get("KERNELWEB_DEBUG") == "1"

PUBLIC_URL = environment.public_url()
_LOOPBACK = ["localhost", "127.0.0.1", "[::1]"]
ALLOWED_HOSTS = [*environment.hosts_of(PUBLIC_URL), *environment.names("KERNELWEB_ALLOWED_HOSTS"), *_LOOPBACK]
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL] if PUBLIC_URL else []
HTTPS = PUBLIC_URL.startswith("https:")
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = HTTPS
SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = HTTPS
SECURE_HSTS_SECONDS = 30 * 24 * 3600 if HTTPS else 0
SECURE_REDIRECT_EXEMPT = ["^healthz$"]  # a supervisor asks from beside the proxy

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.humanize",
    "django.contrib.staticfiles",
    "ninja",  # only so that the API's manual is served from here and not from a CDN
    "search",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "search.middleware.ContentSecurityPolicyMiddleware",
    "search.storage.StorageFaultMiddleware",
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword", "UserAttributeSimilarity")
]
ROOT_URLCONF = "kernelweb.urls"
ASGI_APPLICATION = "kernelweb.asgi.application"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "search.views.access.permissions",
                "search.views.sections.sections",
            ],
            "builtins": [
                "django.templatetags.static",
                "search.templatetags.figures",
                "search.templatetags.parts",
            ],
        },
    }
]

STATIC_URL = "/static/"
STATICFILES_DIRS = [_ASSETS / "static"]
WHITENOISE_USE_FINDERS = True  # so nobody has to run collectstatic

DATABASES = {"default": environment.database(_DATABASE_URL, DATA_DIR)}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
USE_TZ = True
TIME_ZONE = "UTC"

# The core layer drops bursts and dies with Redis; the pub/sub layer does neither.
_PUB_SUB = {"BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer", "CONFIG": {"hosts": [REDIS_URL]}}
CHANNEL_LAYERS = {} if EMBEDDED else {"default": _PUB_SUB}
BROKER_URL = REDIS_URL or "memory://localhost/"

LEASE_S = float(os.environ.get("KERNELWEB_LEASE_S", 60))  # silence after which work is given to another
SWEEP_S = float(os.environ.get("KERNELWEB_SWEEP_S", 0.5 if EMBEDDED else 5))
MODEL_DEADLINE_S = float(os.environ.get("KERNELWEB_MODEL_DEADLINE_S", 900))  # one whole call
MODEL_BACKOFF_S = float(os.environ.get("KERNELWEB_MODEL_BACKOFF_S", 1))  # doubles with each failed call

SECOND_APPROVER = os.environ.get("KERNELWEB_SECOND_APPROVER") == "1"  # an approval takes two people

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["console"], "level": os.environ.get("KERNELWEB_LOG_LEVEL", "WARNING").upper()},
}

"""All that a database holds, as the models read it. `python -m tests.stored.contents` prints it."""

import json

import django
from django.apps import apps


def contents():
    """Model -> primary key -> field -> value, as JSON. Django's own dump would round the times."""
    tables = {
        model._meta.label: {row[model._meta.pk.attname]: row for row in model._base_manager.values()}
        for model in apps.get_models(include_auto_created=True)
    }
    return json.loads(json.dumps(tables, default=str))


if __name__ == "__main__":
    django.setup()
    print(json.dumps(contents()))

"""Reads pages as a person would, and sends forms as a browser would."""

from functools import cache
from html.parser import HTMLParser

from django import forms
from django.urls import get_resolver, reverse
from django.urls.resolvers import URLResolver

from search import engine, evidence, review
from search.accounts import create_token, create_user
from search.models import RunSettings
from tests.support.runs import SMALL, admitted_run, drive, run_jobs


class Page(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.tags = []
        self._words = []
        self.feed(response.content.decode())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self._words += data.split()

    @property
    def text(self):
        return " ".join(self._words)


def text_of(response):
    return Page(response).text


def url(name, *args):
    return reverse(name, args=args)


def defaults_of(form):
    """What a browser sends for a form that nobody has touched."""
    sent = {}
    for field in form:
        value = field.value()
        if value is not None and value is not False and not isinstance(field.field, forms.FileField):
            sent[field.name] = value
    return sent


@cache
def routes():
    """The name of every route of the dashboard, with the names of its arguments."""
    return _routes(get_resolver("search.urls").url_patterns, ())


def _routes(patterns, arguments):
    found = {}
    for pattern in patterns:
        names = (*arguments, *pattern.pattern.regex.groupindex)
        if isinstance(pattern, URLResolver):
            found |= _routes(pattern.url_patterns, names)
        else:
            found[pattern.name] = names
    return found


class World:
    """Something of every kind around one finished run, so that each route has a page to show."""

    def __init__(self, run, owner, name="Arms"):
        self.run, self.branch = run, run.best
        review.approve(self.branch, user=owner, reason=name)
        review.comment(self.branch, user=owner, text=name)
        review.try_shapes(self.branch, [{"dim": "512"}], user=owner)
        run_jobs()
        arms = [evidence.Arm(name=name), evidence.Arm(name="other", changes={"strategy": "sequential"})]
        settings = RunSettings(**SMALL | {"rounds": 1, "ideas": 1, "branches": 1})
        self.experiment = evidence.launch_experiment(name, [run.operator], arms, settings, repeats=1)
        drive(run)
        self.prompt = engine.open_prompts(admitted_run(run.operator)).get()
        self.token = create_token(owner, name)[0]
        self.user = create_user(f"user{run.pk}")

    def path(self, route):
        sample = reverse(route, kwargs=dict.fromkeys(routes()[route], 1) | self._words(route))
        row = {
            "runs": self.run,
            "branches": self.branch,
            "operators": self.run.operator,
            "prompts": self.prompt,
            "experiments": self.experiment,
            "account": self.token,
            "users": self.user,
        }.get(sample.split("/")[1])
        return reverse(route, kwargs=self._words(route) | ({"pk": row.pk} if "pk" in routes()[route] else {}))

    def _words(self, route):
        words = {"name": f"b{self.branch.pk}", "what": "source", "key": "not-a-key"}
        return {name: word for name, word in words.items() if name in routes()[route]}

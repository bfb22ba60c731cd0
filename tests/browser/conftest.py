"""One server and one browser for all. The server shares the test's database, and the test moves the runs."""

import pytest
from django.conf import settings
from django.db import connection
from playwright.sync_api import expect

from search import accounts
from tests.support.browser import PageServer, chromium

WAIT_MS = 60_000
expect.set_options(timeout=WAIT_MS)


@pytest.fixture(scope="package")
def server(django_db_setup, tmp_path_factory):
    data = tmp_path_factory.mktemp("server")
    (data / "kernelweb.sqlite3").symlink_to(connection.settings_dict["NAME"])
    with PageServer({"KERNELWEB_DATA": str(data), "KERNELWEB_SECRET_KEY": settings.SECRET_KEY}) as started:
        yield started


@pytest.fixture(scope="package")
def browser(server):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")  # Playwright's loop runs in this thread
        with chromium() as started:
            yield started


@pytest.fixture(scope="package")
def context(browser, server):
    """Shared, so that its cache is too."""
    with browser.new_context(base_url=server.url, viewport={"width": 1360, "height": 800}) as shared:
        shared.set_default_timeout(WAIT_MS)
        yield shared


@pytest.fixture
def stranger(context, transactional_db):
    """A page with nobody logged in. A script's error or a breach of the content policy fails the test."""
    context.clear_cookies()
    problems = []
    with context.new_page() as page:
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
    assert problems == []


@pytest.fixture
def page(stranger):
    stranger.request.get(accounts.owner_login_path(), max_redirects=0)
    return stranger

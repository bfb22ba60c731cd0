"""From the form to an approval and a package, with `kernelweb serve` and its real cpu runner."""

import os
import subprocess
import sys
import zipfile

import pytest
from playwright.sync_api import expect

from tests.browser.tree import shown, until, wait_for_tree

RUN_MS = 240_000


@pytest.fixture
def login_link(tmp_path):
    command = [sys.executable, "-m", "kernelweb", "serve", "--port", "0", "--data", tmp_path / "data"]
    variables = os.environ | {"DJANGO_SETTINGS_MODULE": "kernelweb.settings"}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as serve:
        try:
            yield next(line.strip() for line in serve.stdout if "/login/link/" in line)
        finally:
            serve.terminate()


def test_a_run_goes_from_the_form_to_an_approved_package(login_link, stranger):
    page = stranger
    page.goto(login_link)
    page.get_by_role("link", name="Launch a run").click()
    page.get_by_label("Device").select_option("cpu")
    page.get_by_label("batch_size").fill("16")
    page.get_by_label("dim", exact=True).fill("1000")  # no multiple of 16, so few kernels and tunings fit
    page.get_by_label("Rounds", exact=True).fill("1")
    page.get_by_label("Seeds a round").fill("1")
    expect(page.locator("#estimate")).to_contain_text("No model is involved")
    page.get_by_role("button", name="Launch").click()

    expect(page.locator("#tree")).to_be_visible()
    wait_for_tree(page)
    expect(page.locator("#run-state")).to_have_text("finished", timeout=RUN_MS)
    until(page, "view.layout.boxOf.has(view.model.best)")
    assert len(shown(page)) >= 3

    page.get_by_role("button", name="Select the winner").click()
    page.get_by_role("tab", name="Source").click()
    expect(page.locator("#source")).to_contain_text('extern "C"')
    page.locator("#inspector").get_by_role("link", name="Review").click()
    expect(page.locator("#errors")).to_contain_text("1024 + 0.7z")
    page.get_by_label("Reason").fill("Inside every limit.")
    page.get_by_role("button", name="Approve", exact=True).click()
    expect(page.locator("#state")).to_have_text("approved")
    expect(page.locator("#activity")).to_contain_text("Inside every limit.")

    with page.expect_download() as download:
        page.get_by_role("link", name="Download the package").click()
    assert "kw_softmax/__init__.py" in zipfile.ZipFile(download.value.path()).namelist()

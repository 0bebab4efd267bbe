"""The docs' Python runs as it is written, and the notebook's pages work in a browser."""

import os
import re
import runpy
import shutil
from pathlib import Path

import nbclient
import nbformat
import pimc
import pytest
from playwright.sync_api import sync_playwright
from support import MODELS, ROOT, TINY

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/python.md"])
def test_a_pages_examples_run_in_order(page, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    os.symlink(MODELS, "models")
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    assert blocks
    Path("page.py").write_text("\n".join(blocks))
    runpy.run_path("page.py", run_name="page")


def test_the_notebook_runs_and_shows_progress_pages_and_a_plot():
    notebook = nbformat.read(ROOT / "examples/study.ipynb", as_version=4)
    heard = []

    class Client(nbclient.NotebookClient):
        def process_message(self, message, cell, index):
            heard.append(message["content"].get("data", {}))
            return super().process_message(message, cell, index)

    Client(notebook, timeout=600).execute()
    assert any("sweeping [" in data.get("text/plain", "") for data in heard)
    assert sum(data.get("text/html", "").startswith("<iframe") for data in heard) == 2
    assert any("image/png" in data for data in heard)


def test_pages_work_side_by_side_within_another_page():
    bundle = pimc.compile(TINY, cores=4)
    sweep = pimc.sweep(TINY, cores=[2, 4])
    Path("notebook.html").write_text(bundle._repr_html_() + sweep._repr_html_(), "utf-8")
    with sync_playwright() as playwright:
        chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=chromium, args=OFFLINE).new_page()
        errors = []
        page.on("pageerror", errors.append)
        page.goto(Path("notebook.html").absolute().as_uri())
        of_bundle, of_sweep = page.main_frame.child_frames
        of_bundle.locator("input[type=search]").first.fill("conv")
        of_bundle.locator('[data-core="1"]').first.click()
        of_bundle.wait_for_selector('.chosen[data-core="1"]')
        of_sweep.locator('tr[data-point="1"]').click()
        of_sweep.wait_for_selector('.chosen[data-point="1"]')
        assert of_bundle.url.startswith("about:srcdoc#") and errors == []

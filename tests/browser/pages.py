"""Opens pimc's pages in headless Chromium.

PIMC names the binary, and CHROMIUM the browser if it is not `chromium` on the PATH.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
PIMC = Path(os.environ.get("PIMC", ROOT / "target/release/pimc")).absolute()
TINY = ROOT / "models/tiny.onnx"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
UNITS = {
    **{unit: 1000**power for power, unit in enumerate(["ns", "µs", "ms", "s"])},
    **{unit: 1000**power for power, unit in enumerate(["pJ", "nJ", "µJ", "mJ"])},
    **{unit: 1024**power for power, unit in enumerate(["B", "KiB", "MiB"])},
}


def pimc(*args: object) -> str:
    return subprocess.check_output([PIMC, *map(str, args)], text=True)


def quantities(text: str) -> list[float]:
    """The times, energies and sizes in a text, in ns, pJ and bytes."""
    found = re.findall(rf"([\d.]+) ({'|'.join(UNITS)})\b", text)
    return [float(number) * UNITS[unit] for number, unit in found]


def numbers(page: Page, selector: str, key: str) -> list[int]:
    return page.eval_on_selector_all(selector, f"all => all.map(n => +n.dataset.{key})")


def term(page: Page, panel: str, name: str) -> str:
    return page.inner_text(f'{panel} [data-term="{name}"]')


def titles_in_sight(page: Page, table: str) -> list[str]:
    """The titles of the columns that show whole, with no scrolling to the side."""
    script = """list => [...list.querySelectorAll("th")]
        .filter(th => th.getBoundingClientRect().right
            <= list.getBoundingClientRect().left + list.clientWidth + 1)
        .map(th => th.textContent)"""
    return page.eval_on_selector(table, script)


def contrast(page: Page, text: tuple[str, str], ground: tuple[str, str]) -> float:
    """The WCAG contrast of two colours, each given as a selector and a CSS property."""

    def luminance(selector: str, style: str) -> float:
        colour = page.eval_on_selector(selector, f"node => getComputedStyle(node).{style}")
        levels = [int(level) / 255 for level in re.findall(r"\d+", colour)]
        linear = [x / 12.92 if x <= 0.04045 else ((x + 0.055) / 1.055) ** 2.4 for x in levels]
        return sum(x * weight for x, weight in zip(linear, (0.2126, 0.7152, 0.0722), strict=True))

    darker, lighter = sorted([luminance(*text), luminance(*ground)])
    return (lighter + 0.05) / (darker + 0.05)


class PageTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        playwright = cls.enterClassContext(sync_playwright())
        chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
        cls.browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.faults: list[object] = []

    def tearDown(self) -> None:
        self.assertEqual(self.faults, [], "script errors, or requests for other files")

    def open(self, path: Path) -> Page:
        page = self.browser.new_page(viewport={"width": 1280, "height": 1000})
        self.addCleanup(page.close)
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on("console", lambda message: self.faults.append(message.text))
        page.on("request", lambda r: r.is_navigation_request() or self.faults.append(r.url))
        page.goto(path.as_uri())
        return page

    def assert_shows(self, text: str, *expected: float) -> None:
        """The text starts with these quantities, to the four digits that pages show."""
        shown = quantities(text)[: len(expected)]
        for value, wanted in zip(shown, expected, strict=True):
            self.assertAlmostEqual(value, wanted, delta=wanted / 1999, msg=text)

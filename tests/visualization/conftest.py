import os
import shutil

import matplotlib
import numpy as np
import polars as pl
import pytest

from nearkin import plot

matplotlib.use("agg")


@pytest.fixture(scope="session")
def fail_or_skip():
    """Return the function to call for a missing tool: CI must have them all."""
    return pytest.fail if os.environ.get("NEARKIN_NEEDS_BROWSER") else pytest.skip


@pytest.fixture(scope="module")
def browser(fail_or_skip):
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        fail_or_skip("the browser tests need chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def open_report(browser, tmp_path):
    """Return a function that opens a report. A console message, dialog or request fails."""
    page, unexpected_events, path = browser.new_page(), [], tmp_path / "report.html"
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda detail: unexpected_events.append(detail))
    page.on(
        "request",
        lambda request: request.url == path.as_uri() or unexpected_events.append(request.url),
    )

    def write_and_open(model, test=None, width=1100):
        plot.report(model, path, test)
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(path.as_uri())
        return page

    yield write_and_open
    page.close()
    assert not unexpected_events


@pytest.fixture(scope="session")
def make_table():
    """Return a factory of tables with overlapping classes or, for `labels=None`, numbers."""

    def create_table(row_count=120, labels=("no", "yes"), names=("width", "height"), seed=0):
        rng = np.random.default_rng(seed)
        classes = np.arange(row_count) % (len(labels) if labels else 2)
        centers = np.random.default_rng(1).normal(0, 1.5, (classes.max() + 1, len(names)))
        X = (centers[classes] + rng.normal(size=(row_count, len(names)))).round(3)
        y = np.array(labels)[classes] if labels else X[:, 0] * 10 + rng.random(row_count)
        return pl.DataFrame({**dict(zip(names, X.T, strict=True)), "answer": y})

    return create_table


@pytest.fixture(scope="session")
def markup_texts():
    """Texts that HTML, Matplotlib, Rich or Polars could interpret, and non-ASCII ones."""
    return (
        "<img src=x onerror=alert(1)>",
        "</script>",
        "$x^{$",
        "[bold]",
        "_été",
        "Москва",
        "^.*$",
    )

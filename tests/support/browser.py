"""Real Chromium. A page fails its test if it logs an error or asks another origin for anything."""

import contextlib
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

from support.peers import installed

LAPTOP = {"width": 1440, "height": 900}


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=installed("chromium"))


@contextlib.contextmanager
def opened(browser, address, **options):
    """`address` is a URL or a file."""
    url = address if "://" in str(address) else Path(address).resolve().as_uri()
    faults = []

    def check(request):
        parts = urlsplit(request.url)
        is_own = parts.netloc == urlsplit(url).netloc and parts.scheme == urlsplit(url).scheme
        if not is_own and parts.scheme not in ("data", "blob"):
            faults.append(f"asked for {request.url}")

    with browser.new_context(**{"viewport": LAPTOP, **options}) as context:
        context.on("request", check)
        context.on("console", lambda it: it.type == "error" and faults.append(it.text))
        context.on("weberror", lambda it: faults.append(str(it.error)))
        context.on("dialog", lambda it: (faults.append(f"dialog: {it.message}"), it.dismiss()))
        page = context.new_page()
        page.goto(url)
        try:
            yield page
        finally:
            assert not faults

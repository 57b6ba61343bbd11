"""Opening the dashboard in Chromium, and reading it."""

import contextlib
import threading
from urllib.parse import urlencode

from playwright.sync_api import expect

from rlxbench.report.numbers import describe_change, directions_of

MARKUP = "<img src=x onerror=document.title='ran'>"


@contextlib.contextmanager
def watched_page(browser, **options):
    """Yield a page on which no script may fail, and no markup from results may take effect."""
    errors = []
    with browser.new_page(**options) as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append((message.text, message.location)))
        yield page
        assert not errors, str(errors)
        assert page.title() != "ran" and not page.locator("img[src=x]").count()


@contextlib.contextmanager
def serving(server):
    """Yield the address of a server, which runs meanwhile."""
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def visit(page, index, **address):
    """Open a view, and return its content once it is drawn."""
    url = f"{index}#{urlencode(address, doseq=True)}"
    if page.url.partition("#")[0] != index:
        page.goto(url)
    elif page.url != url:
        with next_view(page):
            page.goto(url)
    return drawn(page)


@contextlib.contextmanager
def next_view(page):
    """Wait, at the end of the block, for the view that it has led to."""
    drawn(page).evaluate("main => main.ariaBusy = 'true'")
    yield
    drawn(page)


def drawn(page):
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    expect(page.locator(".chart:not(:has(svg))")).to_have_count(0)
    return page.locator("main")


def change_text(change, unit="seconds"):
    """Return a change as the pages word it, with the digits that the commands print."""
    text = describe_change(change, unit).lstrip("+-")
    return text if "×" in text or text == "0.0 %" else f"{text} {directions_of(unit)[change < 0]}"


def texts(locator):
    return [" ".join(text.split()) for text in locator.all_text_contents()]

"""The console on loopback, and a headless Chromium that may talk to nothing else."""

import os
import shutil
from contextlib import ExitStack
from urllib.parse import parse_qs

import pytest
import urllib3

from tickseal.api.server import serving
from tickseal.api.signed import is_signed
from tickseal.console.app import Console

WAIT_MS = 30_000  # only keeps a failure from hanging


class Site:
    def __init__(self, console, url):
        self.url, self.link = url, console.link(url)
        self.token = parse_qs(self.link.partition("#")[2])["token"][0]

    def request(self, method, path, headers=None, **options):
        return urllib3.request(method, self.url + path, headers=headers, retries=False, **options)

    def api(self, method, path, headers=None, **options):
        headers = {"Authorization": f"Bearer {self.token}"} | (headers or {})
        return self.request(method, f"/v1/tenants/default/{path}", headers, **options)


@pytest.fixture
def serve():
    with ExitStack() as servers:

        def serve(engine):
            console = Console(engine)
            return Site(console, servers.enter_context(serving(console, is_public=is_signed)).url)

        yield serve


@pytest.fixture
def site(world, serve):
    return serve(world.open().acting(actor="local:lead"))


@pytest.fixture(scope="module")  # Playwright runs an event loop, which other modules' tests must not meet
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("No chromium is on the PATH.")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=WAIT_MS)
    flags = [
        "--disable-background-networking",
        "--disable-quic",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        # Chromium's sandbox refuses to start as root.
        browser = playwright.chromium.launch(
            executable_path=path, args=flags, chromium_sandbox=os.geteuid() != 0
        )
        yield browser
        browser.close()


@pytest.fixture
def visit(browser, site):
    """Opens a route as a new person. A page error, or a request for another server, fails the test."""
    contexts, faults = [], []

    def refuse(route):
        faults.append(f"It asked for {route.request.url}")
        route.abort()

    def note_violation(message):  # the policy stops such a request before it can be routed
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    def visit(route):
        contexts.append(browser.new_context(viewport={"width": 1440, "height": 900}))
        contexts[-1].set_default_timeout(WAIT_MS)
        contexts[-1].route(lambda url: not url.startswith(f"{site.url}/"), refuse)
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", note_violation)
        page.goto(site.link)
        page.wait_for_url(lambda url: site.token not in url)
        page.goto(f"{site.url}/#/{route}")
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []

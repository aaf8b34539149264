"""Who may call the console's server, and as whom."""

import pytest

from support.world import on_sqlite, step
from tickseal import Client
from tickseal.api.http import handle
from tickseal.api.routes import ROUTES
from tickseal.api.server import serving

pytestmark = on_sqlite


def test_every_route_needs_the_token(site):
    for route in ROUTES:
        path = "/v1/tenants/default/" + route.path.format(**dict.fromkeys(route.path_names, "x"))
        assert site.request(route.method, path).status == 401, path
    assert site.api("GET", "runs").status == 200


def test_only_this_servers_whole_token_counts(world, site, serve):
    other = serve(world.engine).token
    for header in ("", "Bearer ", "Bearer é", site.token, f"Bearer {site.token[:-1]}", f"Bearer {other}"):
        assert site.api("GET", "runs", {"Authorization": header}).status == 401
    assert site.request("GET", f"/v1/tenants/default/runs?token={site.token}").status == 401


@pytest.mark.parametrize(
    "headers", [{"Host": "a.example"}, {"Origin": "http://a.example"}, {"Origin": "null"}]
)
def test_a_foreign_host_or_origin_is_refused_even_with_the_token(world, site, headers):
    world.engine.publish({"name": "flow", "steps": {"a": step()}})
    assert site.api("POST", "runs", headers, json={"workflow": "flow"}).status == 403
    assert world.engine.runs().items == []
    run = site.api("POST", "runs", {"Origin": site.url}, json={"workflow": "flow"}).json()
    assert world.engine.status(run).actor == "local:lead"


def test_the_page_needs_no_token_holds_none_and_may_run_only_its_own_script(site):
    page = site.request("GET", "/")
    assert (page.status, page.headers["content-type"]) == (200, "text/html; charset=utf-8")
    assert site.token.encode() not in page.data
    policy = set(page.headers["content-security-policy"].split("; "))
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= policy
    assert site.request("POST", "/").status == 405


@pytest.mark.parametrize("path", ["/app.py", "/..%2fapp.py", "/static/index.html", "/%00"])
def test_only_the_bundle_is_served(site, path):
    assert site.request("GET", path).status == 404


def test_a_hook_needs_a_signature_and_no_token_and_has_the_smaller_limit(site):
    assert "signature" in site.request("POST", "/hooks/go", body=b"{}").json()["error"]["message"]
    assert site.request("POST", "/hooks/go", body=b" " * (2**20 + 1)).status == 413
    assert site.api("POST", "workflows/check", json={"text": " " * (2**20 + 1)}).status == 200


def test_for_a_stack_it_forwards_under_the_clients_identity_and_keeps_its_token(world, serve):
    seen = []

    def stack(request):
        seen.append(request)
        actor = f"aws:{request.headers['x-tickseal-sandbox-caller']}"
        return handle(world.engine, None, request._replace(actor=actor))

    world.engine.publish({"name": "flow", "steps": {"a": step()}})
    arn = "arn:aws:iam::123456789012:user/lead"
    with serving(stack) as server, Client(server.url, caller=arn) as client:
        site = serve(client)
        assert site.request("GET", "/v1/tenants/default/runs").status == 401
        assert site.request("POST", "/hooks/go", body=b"{}").status == 404
        assert seen == []
        run = site.api("POST", "runs", json={"workflow": "flow"}).json()
        assert site.api("GET", f"runs/{run}?brief=true&limit=10000").json()["actor"] == f"aws:{arn}"
        assert site.api("GET", f"runs/{run}/audit").data == b"".join(world.engine.audit_export(run))
        assert site.api("GET", "runs/none").status == 404
    assert site.token not in repr(seen)

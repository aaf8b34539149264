"""Connections: their settings, their grants and their credentials."""

import pytest
from pydantic import BaseModel

from support.world import on_sqlite
from tickseal import Context, Registry, TicksealError
from tickseal.settings import load_settings

MODEL = {"protocol": "openai", "model": "m", "prices": {"input": 0, "output": 0}}


class Named(BaseModel):
    connection: str = "api"


def own_handlers():
    def look(args: Named, ctx: Context) -> Named:
        if args.connection == "raise":
            raise RuntimeError
        return Named(connection=f"{ctx.connection.credential} {ctx.connection.options['region']}")

    registry = Registry()
    for name in ("api.look", "other.look"):
        registry.handler(
            name, version=1, effect="external", tier="T1", idempotent=False, config=Named, connection=True
        )(look)
    return registry


def test_a_run_blocked_on_its_connection_goes_on_once_that_is_added(world, attempt, deploy):
    deploy(settings={"connections": {}})
    done = attempt("http.get")
    assert "Add [connections.api]" in done.said
    deploy()
    assert world.settle(done.run).state == "completed"


@on_sqlite
@pytest.mark.parametrize(
    ("handler", "connection", "fix"),
    [
        ("http.get", {"secret": "api/other"}, "tickseal secrets set api/other"),
        ("http.get", {"handlers": ["http.send"]}, "not granted to http.get"),
        ("http.get", MODEL, "not granted to http.get"),
        ("other.look", {}, "not granted to other.look"),
        ("llm.complete", {}, "Add protocol, model, prices"),
    ],
)
def test_an_unusable_connection_blocks_the_run_with_the_fix(
    attempt, deploy, network, handler, connection, fix
):
    deploy(own_handlers(), **connection)
    done = attempt(handler, **{"prompt": "a"} if handler == "llm.complete" else {})
    assert fix in done.said and done.end != "failed"
    assert network.connected() == []


def test_any_handler_can_have_a_connection_and_its_credential_is_never_stored(attempt, deploy):
    deploy(own_handlers(), options={"region": "eu"})
    assert "at connection holds the secret `connection.secret`" in attempt("api.look").step.error.message


def test_deduplication_does_not_help_a_handler_that_sends_no_key(attempt, deploy):
    deploy(own_handlers(), deduplicates=True)
    assert attempt("api.look", connection="raise").end == "outcome_unknown"


@on_sqlite
@pytest.mark.parametrize(
    ("auth", "header", "value"),
    [
        ("bearer", "authorization", "Bearer s3cret-credential"),
        ("basic", "authorization", "Basic czNjcmV0LWNyZWRlbnRpYWw="),
        ("header:X-Key", "x-key", "s3cret-credential"),
    ],
)
def test_the_credential_is_sent_as_configured_and_never_recorded(
    attempt, deploy, server, auth, header, value
):
    deploy(auth=auth)
    server.reply(200, [value])
    error = attempt("http.get").step.error
    assert (error.kind, "at body[0] holds the secret" in error.message) == ("output", True)
    assert server.seen[0].headers[header] == value
    server.reply(401, f"{'x ' * 142}{value}".encode())  # across the cut of the excerpt
    assert attempt("http.get").step.error.message.endswith(("[secret]", " ..."))


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('url = "https://me:hunter2@a.test/"', "no base URL"),
        ('url = "https://a.test/"\nauth = "basic"', "no credential"),
        ('url = "https://a.test/"\nprotocol = "openai"\nmodel = "m"', "no cost limit could hold"),
    ],
)
def test_a_faulty_connection_is_refused_with_its_cause(tmp_path, table, cause):
    (tmp_path / "tickseal.toml").write_text(f"[connections.api]\n{table}")
    with pytest.raises(TicksealError, match=cause) as caught:
        load_settings(tmp_path / "tickseal.toml")
    assert "hunter2" not in str(caught.value)

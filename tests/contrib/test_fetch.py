"""The address guard of `http.fetch`. The `network` fixture keeps every connection on loopback."""

import pytest

from support.world import on_sqlite

pytestmark = on_sqlite

PRIVATE = [
    "127.0.0.1",
    "2130706433",
    "0x7f.1",
    "0177.0.0.1",
    "0.0.0.0",
    "10.1.2.3",
    "100.64.0.1",
    "169.254.1.1",
    "192.0.0.8",
    "224.0.0.1",
    "[::1]",
    "[::]",
    "[::ffff:10.1.2.3]",
    "[::10.1.2.3]",
    "[64:ff9b::a01:203]",
    "[64:ff9b:1::1]",
    "[2002:a01:203::]",
    "[fd00::1]",
    "[fe80::1]",
    "api.test",
    "mixed.test",
]


@pytest.mark.parametrize("host", PRIVATE)
def test_a_private_address_is_refused_also_after_a_redirect(attempt, server, network, host):
    network.names["mixed.test"] = ["93.184.216.34", "10.1.2.3"]
    server.reply(302, headers={"location": f"http://{host}/"})
    for url in (f"http://{host}/", "http://public.test/"):
        assert "not a public address" in attempt("http.fetch", url=url).said
    assert network.connected() == ["93.184.216.34"]


def test_it_connects_to_the_address_that_it_checked_with_no_proxy_or_credential(
    attempt, server, network, monkeypatch
):
    monkeypatch.setenv("http_proxy", "http://api.test:3128")
    answers = iter([["93.184.216.34"], ["10.1.2.3"]])
    network.names["fickle.test"] = lambda: next(answers)
    server.reply(200, "é".encode("latin-1"), {"content-type": "text/html; charset=latin-1"})
    page = attempt("http.fetch", url="http://Fickle.test/a b#c").step.output
    assert page == {
        "url": "http://fickle.test/a%20b",
        "status": 200,
        "content_type": "text/html",
        "text": "é",
    }
    assert network.connected() == ["93.184.216.34"]
    assert set(server.seen[0].headers) == {"host", "accept", "accept-encoding", "user-agent"}


def test_a_listed_private_host_is_allowed_on_its_port_alone(attempt, deploy):
    deploy(settings={"fetch": {"private_hosts": ["API.test:81"]}})
    assert attempt("http.fetch", url="http://api.test:81/").end == "completed"
    assert attempt("http.fetch", url="http://api.test:82/").end == "failed"


@pytest.mark.parametrize(
    "url",
    [
        "ftp://public.test/",
        "http://a:b@public.test/",
        "http://[",
        "http://gone.test/",
        "http://a..test/",
        "http://public.test\\a/",
    ],
)
def test_a_url_that_leads_nowhere_fails_at_once(attempt, network, url):
    assert attempt("http.fetch", url=url).step.error.kind == "permanent"
    assert network.connected() == []


@pytest.mark.parametrize(
    "replies", [[(404,)], [(200, b"a", {"content-type": "image/png"})], [(302, b"", {"location": "/"})] * 6]
)
def test_a_dead_page_fails_at_once(attempt, server, replies):
    for reply in replies:
        server.reply(*reply)
    assert attempt("http.fetch", url="http://public.test/").end == "failed"


def test_a_page_that_is_not_valid_in_its_charset_is_refused(attempt, server):
    server.reply(200, "é".encode("latin-1"), {"content-type": "text/html"})
    assert "not valid text in 'utf-8'" in attempt("http.fetch", url="http://public.test/").step.error.message


def test_an_international_name_is_not_sent_to_another_host(attempt, server, network):
    network.names.update({"xn--fa-hia.test": ["93.184.216.34"], "fass.test": ["93.184.216.35"]})
    assert attempt("http.fetch", url="http://Faß.test/").step.output["url"] == "http://xn--fa-hia.test/"
    assert network.connected() == ["93.184.216.34"]

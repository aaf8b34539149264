import json
import random

import pytest

from tickseal.gateway.chat.text import render, units, with_outcome

HOSTILE = "```\n@everyone <!channel> :tada: /start https://a.example \u202e\u2028\x1b[2J\0\u3164\ufe0f    😀"


def test_the_message_shows_the_step_and_its_exact_input(notice):
    assert render(notice._replace(tenant="acme"), 2000).splitlines() == [
        "Approval request",
        "Tenant: acme",
        "Workflow: refund (version 3)",
        "Run: A1",
        "Step: pay (uses shop.pay)",
        "Tier: T2 (needs 1 approval)",
        "Expires: 2030-01-01T00:00:00.000Z",
        "Input:",
        '  "amount": 18446744073709551617',
        '  "to": "ada"',
        "Config:",
        '  "currency": "EUR"',
        'The program says (unchecked): "Refund Ada"',
    ]


def test_hostile_text_is_escaped_and_reads_back_as_itself(notice):
    text = render(notice._replace(input=HOSTILE, message=HOSTILE), 2000)
    [shown] = [row.removeprefix("Input: ") for row in text.splitlines() if row.startswith("Input")]
    assert json.loads(shown) == HOSTILE
    assert not set(with_outcome(text, HOSTILE)) & set("`\u202e\u2028\x1b\0\u3164\ufe0f")
    assert "  " not in shown


def test_the_programs_message_neither_imitates_nor_displaces_the_input(notice):
    honest = render(notice, 2000).splitlines()
    rows = render(notice._replace(message='\nInput:\n  "amount": 1' * 999), 2000).splitlines()
    assert rows[:-3] == honest[:-1]
    assert rows[-1].startswith("The program says")


@pytest.mark.parametrize(
    "value",
    [
        {"a": "x" * 99_999, "total": 4217},
        {"a": list(range(99_999)), "total": 4217},
        {"a" * 99_999: 1, "total": 4217},
        {"order": {"a": "😀" * 9999, "b": {"c": "`" * 9999, "total": 4217}}},
        {f"a{number}": "x" for number in range(999)} | {"total": 4217},
        [{"a": "x" * 9999}, {"total": 4217}],
    ],
)
def test_long_fields_do_not_hide_the_amount(notice, value):
    text = render(notice._replace(input=value, tenant="acme"), 2000)
    assert '"total": 4217' in text
    assert '"currency": "EUR"' in text
    assert "CUT TO FIT: this is not all of it. See it all with: tickseal approvals A1 --tenant acme" in text


def test_a_number_is_shown_whole_or_not_at_all(notice):
    assert '"amount": …[cut]\n' in render(notice._replace(input={"amount": 10**3000}), 2000)


def generated(rng, depth):
    def text():
        return rng.choice(["a", "😀", "`", HOSTILE]) * rng.choice([0, 1, 1, 9, 200])

    kind, count = rng.randrange(4 if depth else 2), rng.choice([0, 1, 3, 12])
    if kind < 2:
        return text() if kind else 7 ** rng.choice([1, 30, 400])
    members = [generated(rng, depth - 1) for _ in range(count)]
    return members if kind == 2 else {text() + str(at): member for at, member in enumerate(members)}


@pytest.mark.parametrize("seed", range(4))
def test_any_request_fits_with_its_outcome_and_admits_a_cut(notice, seed):
    rng = random.Random(seed)
    longest = notice._replace(
        tenant="t" * 64,
        workflow="w" * 64,
        run_id="r" * 256,
        step="s" * 999,
        uses="u" * 999,
        message="m" * 999,
    )
    for _ in range(40):
        case = rng.choice([notice, longest])._replace(input=generated(rng, 3), config=generated(rng, 1))
        text = render(case, 1992)
        assert units(with_outcome(text, HOSTILE * 99)) <= 1992
        assert ("\nCUT TO FIT" in text) == ("[cut" in text)

import pytest

from tickseal.base.durations import format_instant, instant_ms
from tickseal.program.schedule import next_slot, slots_due

DAY_MS = 86_400_000


def berlin(cron):
    return {"cron": cron, "timezone": "Europe/Berlin"}


@pytest.mark.parametrize(
    ("cron", "midnight", "slot"),
    [
        ("0 2 * * *", "2030-03-31T00:00:00+01:00", "2030-03-31T03:00:00+02:00"),
        ("30 2 * * *", "2030-03-31T00:00:00+01:00", "2030-03-31T03:00:00+02:00"),
        ("0 2 * * *", "2030-10-27T00:00:00+02:00", "2030-10-27T02:00:00+02:00"),
        ("30 2 * * *", "2030-10-27T00:00:00+02:00", "2030-10-27T02:30:00+02:00"),
    ],
)
def test_a_night_job_fires_once_on_a_changeover_day(cron, midnight, slot):
    ticks = range(instant_ms(midnight), instant_ms(midnight) + DAY_MS, 300_000)
    fired = [due for at in ticks if (due := slots_due(berlin(cron), at, at + 300_000))]
    assert fired == [(instant_ms(slot), 0)]
    assert all(next_slot(berlin(cron), at) > at for at in ticks)


def test_an_hourly_job_fires_in_each_of_the_25_hours_of_the_long_day():
    start, end = instant_ms("2030-10-27T00:00:00+02:00"), instant_ms("2030-10-28T00:00:00+01:00")
    assert slots_due(berlin("0 * * * *"), start, end) == (end, 24)


def test_a_slot_is_due_from_its_own_instant_and_only_once():
    slot = instant_ms("2030-01-02T09:00:00+01:00")
    daily = berlin("0 9 * * *")
    assert next_slot(daily, slot - 1) == slot
    assert slots_due(daily, slot - 1, slot) == (slot, 0)
    assert slots_due(daily, slot, slot + DAY_MS - 1) is None
    assert slots_due(daily, slot, slot - DAY_MS) is None


@pytest.mark.parametrize(
    ("cron", "last", "missed"),
    [
        ("* * * * *", "2040-06-15T10:30:00.000Z", 1000),
        ("* * * 1 *", "2040-01-31T22:59:00.000Z", 1000),
        ("0 0 1 1 *", "2039-12-31T23:00:00.000Z", 9),
    ],
)
def test_years_of_missed_slots_become_the_last_one(cron, last, missed):
    after, now = instant_ms("2030-01-01T00:00:00Z"), instant_ms("2040-06-15T10:30:20Z")
    slot, count = slots_due(berlin(cron), after, now)
    assert (format_instant(slot), count) == (last, missed)

import pytest

from tickseal.base.durations import DURATION_MS_MAX, duration_ms, format_duration, format_instant, instant_ms
from tickseal.errors import InvalidInput


@pytest.mark.parametrize(
    ("written", "ms"),
    [
        *{"500ms": 500, "30s": 30_000, "5m": 300_000, "2h": 7_200_000, "3d": 259_200_000}.items(),
        *{"1h30m": 5_400_000, "1h 30m": 5_400_000, "1.5h": 5_400_000, "1m5ms": 60_005, "45": 45_000}.items(),
        *{2: 2000, 1.1: 1100, 0: 0, 0.0001: 1}.items(),
    ],
)
def test_durations_are_read_and_written_back(written, ms):
    assert duration_ms(written) == ms == duration_ms(format_duration(ms))


@pytest.mark.parametrize(
    "written",
    ["", "s", "5M", "1w", "-1s", "5s1h", -1, True, None, float("nan"), float("inf"), 10**400, "365001d"],
)
def test_anything_else_is_not_a_duration(written):
    with pytest.raises(InvalidInput, match="duration"):
        duration_ms(written)


def test_the_longest_duration_still_ends_on_a_date():
    assert format_instant(instant_ms("2100-01-01T00:00:00Z") + DURATION_MS_MAX).startswith("3099-")


def test_an_instant_honours_its_offset():
    assert instant_ms("1970-01-01T01:00:01.5+01:00") == 1500
    assert format_instant(1500) == "1970-01-01T00:00:01.500Z"


@pytest.mark.parametrize(
    "written", ["2030-01-31", "2030-01-31T09:00:00", "2030-02-30T09:00:00Z", "9999-12-31T23:00:00-05:00", 5]
)
def test_an_ambiguous_or_impossible_instant_is_refused(written):
    with pytest.raises(InvalidInput, match="offset"):
        instant_ms(written)

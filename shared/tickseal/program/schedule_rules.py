"""Checks a schedule as it is written, and gives its sealed form."""

from datetime import datetime

from tickseal.base.values import Json
from tickseal.errors import InvalidInput
from tickseal.program.definition import Schedule
from tickseal.program.inputs import accepted
from tickseal.program.problems import Problems
from tickseal.program.source import cause_and_fix

_CRON_FIX = 'Write minute, hour, day of month, month and day of week, as in "30 9 * * MON-FRI".'
_CRON_CHARS_MAX = 1000


def sealed_schedule(schedule: Schedule, input_schema: Json, problems: Problems) -> Json:
    from zoneinfo import available_timezones

    cron = " ".join(schedule.cron.upper().split())
    if cause := _cron_fault(cron):
        problems.add(["schedule", "cron"], cause, _CRON_FIX)
    # `localtime` would mean something else on each host.
    if schedule.timezone != "UTC" and schedule.timezone not in (
        zones := available_timezones() - {"localtime"}
    ):
        fix = problems.suggest(schedule.timezone, zones, "Use a name like Europe/Berlin or UTC.")
        problems.add(["schedule", "timezone"], f"There is no time zone {schedule.timezone!r:.70}.", fix)
    filled = None
    try:
        filled = accepted(input_schema, schedule.input, "The input")
    except InvalidInput as error:
        for line in str(error).splitlines():
            problems.add(["schedule", "input"], *cause_and_fix(line))
    return {"cron": cron, "timezone": schedule.timezone, "input": filled}


def _cron_fault(cron: str) -> str | None:
    from cronsim import CronSim, CronSimError

    if len(cron) > _CRON_CHARS_MAX:
        return f"This is over the limit of {_CRON_CHARS_MAX:,} characters."
    if len(cron.split()) != 5:
        return f"{cron!r:.70} does not have five fields."
    try:
        first = next(CronSim(cron, datetime(2000, 1, 1)), None)
    except CronSimError as error:
        return f"{cron!r:.70} has a {str(error).lower()}."
    except (ValueError, TypeError, AssertionError):  # how cronsim meets some mixtures of L, # and /
        return f"{cron!r:.70} is not a cron expression."
    return None if first else f"{cron!r:.70} never fires."

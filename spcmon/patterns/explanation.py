"""What an alarm saw, in the plant's words and units."""

from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from spcmon.patterns import window
from spcmon.patterns.model import NEW
from spcmon.records import SECOND

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPANS = (("second", 1), ("minute", 60), ("hour", 3600), ("day", 86400))


def _number(value: float, digits: int = 2) -> str:
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.10g}" if 1e-5 <= abs(rounded) < 1e10 else f"{rounded:g}"


def _duration(seconds: float) -> str:
    name, length = next((span for span in reversed(_SPANS) if seconds >= 2 * span[1]), _SPANS[0])
    return f"{_number(seconds / length)} {name}s"


def local_time(time: int | None, zone: tzinfo) -> datetime | None:
    """None without a time, or for one that lies outside the calendar."""
    try:
        return None if time is None else (_EPOCH + timedelta(0, 0, time)).astimezone(zone)
    except OverflowError:
        return None


def moment(row: int, time: int | None, now: int | None, zone: tzinfo) -> str:
    """A time of day, with its date if that is not today's; without times, a row."""
    then, today = local_time(time, zone), local_time(now, zone)
    if then is None or today is None:
        return f"row {row}"
    clock = then.time().isoformat("seconds" if then.second else "minutes")
    return clock if then.date() == today.date() else f"{then.day} {then:%b} {clock}"


def first_words(name: str) -> str:
    """How the explanation of a site's own pattern begins."""
    return "An unfamiliar pattern" if name == NEW else f"Looks like {name}"


def explain(look: Any, pattern: int | None, name: str, since: str, unit: str) -> str:
    """`pattern` is the built-in one whose account is told; None tells of a shape called `name`."""
    sigma = float(look["sigma"])
    seconds = float(look["interval"] * look["rows_a_reading"]) / SECOND

    def amount(sigmas: float) -> str:
        return f"{_number(abs(sigmas) * sigma)} {unit}".rstrip()

    def distance(sigmas: float) -> str:
        return f"{amount(sigmas)} {'above' if sigmas >= 0 else 'below'} baseline"

    if pattern is None:
        reach = f"from {distance(look['lowest'])} to {distance(look['highest'])}"
        return f"{first_words(name)} since {since}, {reach}"

    *_, size, detail = look["accounts"][pattern].item()
    match pattern:
        case window.SHIFT_UP | window.SHIFT_DOWN:
            return f"Running {distance(size)} since {since} ({_number(abs(size))} sigma)"
        case window.TREND_UP | window.TREND_DOWN:
            span, length = next((s for s in _SPANS if s[1] >= 5 * seconds), _SPANS[-1])
            rate = detail * length / seconds if seconds else detail / look["rows_a_reading"]
            each = f"{'an' if span == 'hour' else 'a'} {span}" if seconds else "a point"
            verb = "Rising" if size > 0 else "Falling"
            return f"{verb} {amount(rate)} {each} since {since}, now {distance(size)}"
        case window.CYCLE:
            points = f"{_number(detail * look['rows_a_reading'])} points"
            period = _duration(detail * seconds) if seconds else points
            return f"Swinging ±{amount(size)} every {period} since {since}"
        case window.SYSTEMATIC:
            return f"Alternating ±{amount(size)} from one reading to the next since {since}"
        case window.INSTABILITY:
            return f"Scattering {_number(size)} times as much as usual since {since}"
        case window.STRATIFICATION:
            return f"Scattering only {size:.0%} as much as usual since {since}"
        case window.MIXTURE:
            return f"Jumping between two levels, {amount(2 * size)} apart, since {since}"
        case window.SPIKE:
            return f"A brief jump of {amount(size)} {'up' if size > 0 else 'down'} at {since}"
    return f"Stuck at {look['value']:.10g} {unit}".rstrip() + f" since {since}"

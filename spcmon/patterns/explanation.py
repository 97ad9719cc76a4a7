"""What an alarm saw, in the plant's words and units."""

from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import lru_cache

from spcmon.patterns import causes
from spcmon.patterns.encoded_window import (
    ALTERNATION,
    IMPULSE,
    RAMP,
    RUN,
    SCATTER,
    STEP,
    TWO_LEVELS,
    WAVE,
    EncodedWindow,
)
from spcmon.patterns.model import NEW
from spcmon.records import SECOND

# The fitted shape that gives each built-in pattern's onset and size.
SHAPE_OF = (STEP, STEP, RAMP, RAMP, WAVE, ALTERNATION, SCATTER, SCATTER, TWO_LEVELS, IMPULSE, RUN)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MINUTE = 60 * SECOND
_SPANS = (("second", 1), ("minute", 60), ("hour", 3600), ("day", 86400))


def _number(value: float) -> str:
    """To two digits, and with an exponent only where it is very large or small."""
    text = f"{value:.2g}"
    return f"{float(text):,.10g}" if "e" in text and 1e-5 <= abs(float(text)) < 1e10 else text


def _duration(seconds: float) -> str:
    name, length = next((span for span in reversed(_SPANS) if seconds >= 2 * span[1]), _SPANS[0])
    return f"{_number(seconds / length)} {name}s"


def local_time(time: int | None, zone: tzinfo) -> datetime | None:
    """None without a time, or for one that lies outside the calendar."""
    try:
        return None if time is None else (_EPOCH + timedelta(0, 0, time)).astimezone(zone)
    except OverflowError:
        return None


@lru_cache(maxsize=4096)
def _minute(minutes: int, zone: tzinfo) -> tuple[date, str] | None:
    then = local_time(minutes * _MINUTE, zone)
    return (then.date(), f"{then.hour:02}:{then.minute:02}") if then else None


def moment(row: int, time: int | None, now: int | None, zone: tzinfo) -> str:
    """A time of day, with its date if that is not today's; without times, a row."""
    if time is None or now is None:
        return f"row {row}"
    then, today = _minute(time // _MINUTE, zone), _minute(now // _MINUTE, zone)
    if then is None or today is None:
        return f"row {row}"
    day, clock = then
    if second := time // SECOND % 60:
        clock += f":{second:02}"
    return clock if day == today[0] else f"{day.day} {day:%b} {clock}"


def first_words(name: str) -> str:
    """How the explanation of a site's own pattern begins."""
    return "An unfamiliar pattern" if name == NEW else f"Looks like {name}"


def _amount(sigmas: float, look: EncodedWindow, unit: str) -> str:
    number = _number(abs(sigmas) * look.sigma)
    return f"{number} {unit}" if unit else number


def _distance(sigmas: float, look: EncodedWindow, unit: str) -> str:
    side = "above" if sigmas >= 0 else "below"
    reference = "its earlier level" if look.is_local else "baseline"
    return f"{_amount(sigmas, look, unit)} {side} {reference}"


def explain_shape(look: EncodedWindow, name: str, since: str, unit: str) -> str:
    """Tells of a pattern that is not built in."""
    lowest, highest = _distance(look.lowest, look, unit), _distance(look.highest, look, unit)
    return f"{first_words(name)} since {since}, from {lowest} to {highest}"


def explain(
    look: EncodedWindow, pattern: int, size: float, detail: float, since: str, unit: str
) -> str:
    """Describes a built-in pattern by its fit."""
    seconds = look.interval * look.rows_a_reading / SECOND
    match pattern:
        case causes.SHIFT_UP | causes.SHIFT_DOWN:
            level = _distance(size, look, unit)
            return f"Running {level} since {since} ({_number(abs(size))} sigma)"
        case causes.TREND_UP | causes.TREND_DOWN:
            span, length = next((s for s in _SPANS if s[1] >= 5 * seconds), _SPANS[-1])
            rate = detail * length / seconds if seconds else detail / look.rows_a_reading
            each = f"{'an' if span == 'hour' else 'a'} {span}" if seconds else "a point"
            verb = "Rising" if size > 0 else "Falling"
            far = _distance(size, look, unit)
            return f"{verb} {_amount(rate, look, unit)} {each} since {since}, reaching {far}"
        case causes.CYCLE:
            points = f"{_number(detail * look.rows_a_reading)} points"
            period = _duration(detail * seconds) if seconds else points
            return f"Swinging ±{_amount(size, look, unit)} every {period} since {since}"
        case causes.SYSTEMATIC:
            swing = _amount(size, look, unit)
            return f"Alternating ±{swing} from one reading to the next since {since}"
        case causes.INSTABILITY:
            return f"Scattering {_number(size)} times as much as usual since {since}"
        case causes.STRATIFICATION:
            return f"Scattering only {size:.0%} as much as usual since {since}"
        case causes.MIXTURE:
            gap = _amount(2 * size, look, unit)
            return f"Jumping between two levels, {gap} apart, since {since}"
        case causes.SPIKE:
            height = _amount(size, look, unit)
            return f"A brief jump of {height} {'up' if size > 0 else 'down'} at {since}"
    return f"Stuck at {look.value:.10g} {unit}".rstrip() + f" since {since}"

"""Words on figures."""

import html
import math

from spcmon.records import Alarm

_TITLES = {
    "shift_up": "Shift up",
    "shift_down": "Shift down",
    "trend_up": "Trend up",
    "trend_down": "Trend down",
    "cycle": "Cycle",
    "systematic": "Alternating",
    "instability": "Instability",
    "stratification": "Stratification",
    "mixture": "Mixture",
    "spike": "Spike",
    "stuck": "Stuck",
    "new": "New pattern",
}


def pattern_title(pattern: str) -> str:
    """A built-in pattern's name for people. A name that a user gave stays as it was typed."""
    return _TITLES.get(pattern, pattern)


def alarm_title(alarm: Alarm) -> str:
    if alarm.detector == "art1":
        return pattern_title(alarm.pattern)
    return alarm.pattern.replace("_", " ").capitalize()


def reading(value: float, sigma: float = 0.0) -> str:
    """A value, with the decimals that show a standard deviation to two figures."""
    if not 1e-9 < sigma < 1e9 or abs(value) >= 1e12:
        return f"{value:.6g}"
    return f"{value:.{max(0, 1 - math.floor(math.log10(sigma)))}f}"


def literal(text: str) -> str:
    """Keeps Plotly from reading tags, template fields or TeX in a user's text."""
    return html.escape(text, quote=False).replace("%", "&#37;").replace("$", "&#36;")

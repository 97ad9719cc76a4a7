"""Words on figures."""

import html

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


def literal(text: str) -> str:
    """Keeps Plotly from reading tags, template fields or TeX in a user's text."""
    return html.escape(text, quote=False).replace("%", "&#37;").replace("$", "&#36;")

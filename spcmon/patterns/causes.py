"""The built-in patterns, and what usually lies behind each."""

CAUSES = {
    "shift_up": ("a new batch of material", "a changed setting", "a replaced tool or sensor"),
    "shift_down": ("a new batch of material", "a changed setting", "a broken or loose part"),
    "trend_up": ("tool wear", "fouling or build-up", "warming up", "sensor drift"),
    "trend_down": ("tool wear", "a leak or a clogging filter", "cooling down", "sensor drift"),
    "cycle": ("a badly tuned control loop", "a worn rotating part", "a cycling supply"),
    "systematic": ("over-adjustment after each reading", "two heads or lanes read in turn"),
    "instability": ("a loose fixture", "uneven material", "a worn bearing", "electrical noise"),
    "stratification": ("a filtered or damped signal", "a blocked sensing line", "an old baseline"),
    "mixture": ("two machines, lots or cavities in one stream", "a part with play in it"),
    "spike": ("a knock or a foreign body", "a supply glitch", "a misreading"),
    "stuck": ("a failed sensor", "a frozen link or gateway", "a reading at the end of its range"),
}

PATTERNS = tuple(CAUSES)
(
    SHIFT_UP,
    SHIFT_DOWN,
    TREND_UP,
    TREND_DOWN,
    CYCLE,
    SYSTEMATIC,
    INSTABILITY,
    STRATIFICATION,
    MIXTURE,
    SPIKE,
    STUCK,
) = range(len(PATTERNS))
KINDS = len(PATTERNS)

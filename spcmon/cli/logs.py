"""The log of a command that runs for months: one line an event, on standard error."""

import logging

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        """A channel's name or a rejected message cannot forge a line, or steer the terminal."""
        return super().formatMessage(record).translate(_CONTROLS)


def log_to_stderr(verbose: bool = False) -> None:
    handler = logging.StreamHandler()
    # With its offset, as the computer's zone may not be the plant's, which alarms speak in.
    handler.setFormatter(_OneLine("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S%z"))
    # Libraries repeat each failed connection with a traceback, and may quote a secret.
    handler.addFilter(logging.Filter("spcmon"))
    logging.getLogger().addHandler(handler)
    logging.getLogger("spcmon").setLevel(logging.DEBUG if verbose else logging.INFO)


def log_beside_a_page() -> None:
    """The page shows the alarms, but cannot say that it waits for the compiler."""
    logging.basicConfig(level=logging.ERROR, format="%(message)s")
    logging.getLogger("spcmon.compiled").setLevel(logging.WARNING)

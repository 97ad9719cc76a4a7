"""What the commands share that show a dashboard until Ctrl-C, and keep nothing."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def until_interrupted() -> Iterator[None]:
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), _interrupt_once)
    with suppress(KeyboardInterrupt):
        yield


def _interrupt_once(*_: object) -> None:
    """A second Ctrl-C would cut the cleaning up short."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt


def open_page(url: str, in_browser: bool) -> None:
    import webbrowser

    print(f"The dashboard is at {url}  (Ctrl-C stops it)", flush=True)
    if in_browser:  # on a thread, as a browser in the terminal does not return
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

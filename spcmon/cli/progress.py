"""A progress bar on standard error."""

import io
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def _interruptible() -> Iterator[None]:
    """LLVM calls back into Python, and a Ctrl-C that lands there is lost or breaks the compiler."""
    usual, lost = sys.unraisablehook, threading.Event()

    def notice(unraisable: "sys.UnraisableHookArgs") -> None:
        if unraisable.exc_type is KeyboardInterrupt:
            lost.set()
        else:
            usual(unraisable)

    sys.unraisablehook = notice
    try:
        yield
    finally:
        sys.unraisablehook = usual
        if lost.is_set():
            raise KeyboardInterrupt from None


@contextmanager
def stages() -> Iterator[Callable[[str], Callable[[float], None]]]:
    """Gives a function that begins a stage, and returns one that hears what share of it is done."""
    if not sys.stderr.isatty():
        with _interruptible():
            yield lambda name: lambda share: None
        return
    from rich.console import Console  # slow to import
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True)
    task = bar.add_task("", total=1)

    def begin(name: str) -> Callable[[float], None]:
        bar.reset(task, description=name)
        return lambda share: bar.update(task, completed=share)

    with _interruptible(), bar:
        yield begin


def say(text: str) -> None:
    """Prints, even where the terminal lacks a character of a channel's name."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    print(text)

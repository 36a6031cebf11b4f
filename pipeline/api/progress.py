"""One line that shows what long work is doing, in a terminal or a notebook. Anywhere else nothing is shown."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from heartline.processing.progress import listening


@contextmanager
def status_line() -> Iterator[Callable[[str], object]]:
    """Yields the function that sets the line's text. The line is gone afterwards."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):  # running in one, and not merely imported
        # IPython's own display, since Rich's needs a widget package that Jupyter may lack.
        from IPython.display import Pretty, display

        line, start = display(Pretty(""), display_id=True), time.monotonic()
        try:
            yield lambda text: line and line.update(Pretty(f"{text}... ({time.monotonic() - start:.0f} s so far)"))
        finally:
            if line:
                line.update({"text/plain": ""}, raw=True)
    elif sys.stderr.isatty():
        from rich.console import Console

        with Console(stderr=True, markup=False).status("Starting") as spinner:
            yield spinner.update
    else:
        yield lambda _: None


@contextmanager
def showing_progress(quiet: bool = False) -> Iterator[None]:
    with ExitStack() as stack:
        if not quiet:
            stack.enter_context(listening(stack.enter_context(status_line())))
        yield

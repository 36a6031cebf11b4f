"""Progress messages from long work. They are dropped unless a caller has set a listener."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_listener: ContextVar[Callable[[str], object]] = ContextVar("listener", default=lambda _: None)


def doing(what: str) -> None:
    """Report what the work is about to do."""
    _listener.get()(what)


@contextmanager
def listening(listener: Callable[[str], object]) -> Iterator[None]:
    """Within this block, pass each progress message to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)

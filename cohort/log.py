"""Writing cohort.log, which records when each stage of a cohort command starts and ends, with its counts."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from heartline.common.errors import HeartlineError
from heartline.common.files import append_to


class Log:
    """One JSON object to a line: events and counts, never a cell or an individual's id."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / "cohort.log"

    def event(self, stage: str, event: str, **details: Any) -> None:
        line = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "stage": stage, "event": event, **details}
        append_to(self._file, "cohort", json.dumps(line) + "\n")

    @contextmanager
    def stage(self, stage: str, **details: Any) -> Iterator[dict[str, Any]]:
        """Yield the counts to log when the stage ends."""
        self.event(stage, "started", **details)
        start, counts = time.monotonic(), dict[str, Any]()
        try:
            yield counts
        except BaseException as error:
            reason = str(error) if isinstance(error, HeartlineError) else type(error).__name__
            with suppress(HeartlineError, OSError):  # The first failure is the one to tell.
                self.event(stage, "failed", reason=reason)
            raise
        self.event(stage, "finished", seconds=round(time.monotonic() - start, 2), **counts)

"""A process that imports the jobs' libraries once for a run, and forks for each job.

Each job still has a process of its own, in which it runs the image's entry point. The starter never reads a record.
"""

import atexit
import gc
import json
import os
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Self

from heartline.common.forks import CAN_FORK
from heartline.pipeline.runs.offline import python_module

_FOR_EVERY_JOB = ("pipeline.job", "processing.step")
_FOR_JOB = {"train": ("training.train",), "evaluate": ("training.evaluation.evaluate", "processing.analysis.analyze")}
_NEXT_JOB = {"process": "train", "spark": "train", "train": "evaluate"}


class JobStarter:
    """The starter, as its parent sees it. It runs one job at a time, and ends when it is closed or its parent ends."""

    def __init__(self) -> None:
        command = python_module("heartline.pipeline.local.job_starter")
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def run(self, name: str, environment: dict[str, str], folder: Path, log: Path) -> int:
        """The job's exit status, or the negative of the signal that killed it or the starter."""
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        with suppress(BrokenPipeError):
            print(json.dumps([name, environment, str(folder), str(log)]), file=requests, flush=True)
        return int(answers.readline() or self._process.wait())


def _import_ahead(modules: tuple[str, ...]) -> None:
    """Where a fork is not safe, this is of no use: each job then starts a new interpreter."""
    if CAN_FORK:
        gc.disable()
        for name in modules:
            import_module(f"heartline.{name}")
        gc.freeze()  # or a job's first collection would copy the memory that it shares with the starter
        gc.enable()


def _become_job(name: str, environment: dict[str, str], folder: str, log: str) -> int:
    with Path(os.devnull).open("rb") as nothing, Path(log).open("wb") as stream:
        for descriptor, file in enumerate((nothing, stream, stream)):
            os.dup2(file.fileno(), descriptor)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    if not CAN_FORK:
        os.execve(sys.executable, python_module("heartline.pipeline.job", name), os.environ | {"PYTHONUNBUFFERED": "1"})
    return import_module("heartline.pipeline.job").main([name])


def main() -> int:
    """Returns in the starter when its input ends, and in each job's process with that job's exit status."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # so that nothing that a library prints passes for an answer
    _import_ahead(_FOR_EVERY_JOB)
    for line in sys.stdin:
        name, *settings = json.loads(line)
        _import_ahead(_FOR_JOB.get(name, ()))
        if not (job := os.fork()):
            answers.close()
            return _become_job(name, *settings)
        if name in _NEXT_JOB:  # while this job is at work
            _import_ahead(_FOR_JOB[_NEXT_JOB[name]])
        print(os.waitstatus_to_exitcode(os.waitpid(job, 0)[1]), file=answers, flush=True)
    return 0


if __name__ == "__main__":
    status = main()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)  # the run would otherwise wait after each job while Python took the libraries apart

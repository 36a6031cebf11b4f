"""Running whole fits side by side. They spend much of their time in Python, where threads only take turns.

So a pipeline's job gives each a forked process, which shares the job's rows. Any other program, such as a notebook, may
have threads of its own that a fork would not survive, and gets threads. The results are the same.
"""

import math
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import Connection, Pipe
from operator import call
from typing import Any, NoReturn

from heartline.common.errors import HeartlineError
from heartline.common.threads import cores, in_parallel, keep_to_cores

CAN_FORK = sys.platform == "linux"  # the system libraries of macOS may crash in a fork
_SHARES = 2  # each fork costs memory, and some time to start

_forking_process: int | None = None
_one_fork_at_a_time = threading.Lock()


def allow_forks() -> None:
    """Say that this process runs nothing but one job of Heartline's."""
    global _forking_process
    _forking_process = os.getpid() if CAN_FORK else None


def side_by_side(jobs: Sequence[Callable[[], Any]], at_once: int | None = None) -> list[Any]:
    """The jobs' results in their order. A job must change nothing outside itself, and give what can be pickled."""
    if _forking_process != os.getpid():
        return in_parallel(call, jobs, at_once=at_once)
    share = math.ceil(cores() / max(min(at_once or cores(), len(jobs)), 1))
    own_cores = [cores() if place == len(jobs) - 1 else share for place in range(len(jobs))]  # the last may end alone
    # The results are unpickled last, so that no thread is inside a library while another forks.
    return [pickle.loads(result) for result in in_parallel(_in_a_fork, jobs, own_cores, at_once=at_once)]


def in_shares(jobs: Sequence[Callable[[], Any]]) -> list[Any]:
    """The same for short jobs that are not safe in threads. Each fork takes its share of them, one after another."""
    shares = _SHARES if _forking_process == os.getpid() else 1
    done = side_by_side([partial(list, map(call, jobs[first::shares])) for first in range(shares)])
    return [done[place % shares][place // shares] for place in range(len(jobs))]


def _in_a_fork(job: Callable[[], Any], own_cores: int) -> bytes:
    """Called in a new thread. That has no pool of OpenMP's threads, for which a fork would wait in vain."""
    with _one_fork_at_a_time:  # or two workers could each hold the other's pipe open
        ours, theirs = Pipe()
        with theirs:
            if not (worker := os.fork()):
                ours.close()
                keep_to_cores(own_cores)
                _work(job, theirs)
    try:
        with ours:
            error, result = ours.recv()
    except (EOFError, OSError):
        raise HeartlineError("A worker process was killed. Check free memory, or use --sample.") from None
    finally:
        os.waitpid(worker, 0)
    if error:
        raise error
    return result


def _work(job: Callable[[], Any], parent: "Connection[Any, Any]") -> NoReturn:
    def end_with_parent() -> None:
        parent.poll(None)  # nothing is sent this way, so it returns only when the other end closes
        os._exit(1)

    try:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=end_with_parent, daemon=True).start()
        try:
            parent.send((None, pickle.dumps(job())))
        except Exception as error:
            if not isinstance(error, HeartlineError):  # its stack does not travel with it
                traceback.print_tb(error.__traceback__)
            parent.send((_portable(error), None))
        sys.stdout.flush()
    finally:
        os._exit(0)  # the files and folders that Python would now clear up are the parent's


def _portable(error: Exception) -> Exception:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return HeartlineError(f"An unexpected {type(error).__name__} ended the run. Its log shows where.")

import gc
import os
import subprocess
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import settings

from tests import forks

ROOT = Path(__file__).parent.parent
HEAVY = tomllib.loads((ROOT / "tests" / "heavy.toml").read_text())
# Each of these folders shares a trained model, which a second worker would train again. Other files go to any worker.
ON_ONE_WORKER = ("tests/pipeline/", "tests/training/", "tests/scoring/")
# These go first, so that the workers finish at about the same time.
LONGEST = (*ON_ONE_WORKER, "tests/notebooks/", "tests/test_", "tests/infra/", "tests/processing/test_spark")

# Spark's jobs are short here, so Java's optimising compiler and its parallel collector would cost more than they save.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # pytest and xdist read the marks in their own hooks of this name
def pytest_collection_modifyitems(items):
    cases = defaultdict(list)
    for item in items:
        file = item.nodeid.partition("::")[0]
        cases[file, item.originalname].append(item)
        item.add_marker(pytest.mark.xdist_group(next(filter(file.startswith, ON_ONE_WORKER), file)))
    for file, tests in HEAVY.items():
        for name, quick in tests.items():
            mark_slow(cases[file, name], but=quick)
    items.sort(key=lambda item: not item.nodeid.startswith(LONGEST))


def mark_slow(cases, but):
    quick = {number * len(cases) // but for number in range(but)}
    for place, case in enumerate(cases):
        if place not in quick:
            case.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # the libraries' objects, which every full collection would otherwise go through


@pytest.fixture(scope="session")
def need():
    """`need(present, reason)` skips a test that lacks something, except in CI, where that is a failure."""

    def check(present, reason):
        if not present:
            (pytest.fail if os.environ.get("HEARTLINE_NO_SKIPS") else pytest.skip)(reason)

    return check


@pytest.fixture(scope="session")
def shared(need):
    """Reference data that others own, kept beside the repository."""
    folder = ROOT.parent / "shared"
    need(folder.is_dir(), "the reference data in ../shared is absent")
    return folder


@pytest.fixture(scope="session")
def sample():
    return ROOT / "pipeline" / "sample"


@pytest.fixture(scope="session", autouse=True)
def forked():
    """`forked(module, *arguments)` is a command like `python -m module`, but quick. Runs start their jobs with it."""
    with forks.servers() as command, forks.starting_with(command):
        yield command


@pytest.fixture
def heartline(tmp_path, forked):
    """Run the command as a user would, in the test's own folder."""

    def run(*arguments, env=None):
        return subprocess.run(
            forked("heartline", *arguments),
            cwd=tmp_path,
            env={**os.environ, "HEARTLINE_HOME": str(tmp_path / ".heartline"), **(env or {})},
            capture_output=True,
            text=True,
        )

    return run

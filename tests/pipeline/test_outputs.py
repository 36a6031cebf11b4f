"""No command replaces or deletes a file that it did not make, or leaves patients' data behind."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import typer

from heartline.common.errors import HeartlineError, InputError
from heartline.common.files import LEDGER, append_to, whole_file, whole_files
from heartline.common.scratch import scratch_folder
from heartline.pipeline import cli
from heartline.pipeline.storage import objects
from tests.pipeline.support import ROOT, contents, wait_for

# Each way to write somewhere, with {out} for the folder.
COMMANDS = {
    "run": "run data --study study.toml --out {out}",
    "runs show": "runs show --out {out}",
    "features": "features data --out {out}",
    "features csv": "features data --format csv --out {out}",
    "features meds": "features data --format meds --out {out}",
    "evaluate": "evaluate model data --out {out}",
    "recalibrate": "recalibrate model data --out {out}/model.tar.gz",
    "analyze": "analyze model/features.parquet --label label --out {out}",
    "score": "score model data --out {out}/patients.csv",
    "score parquet": "score model data --out {out}/features.parquet",
    "cohort map": "cohort map cohort/records.yml cohort/sheets --out {out}",
    "cohort map workbook": "cohort map cohort/records.yml cohort/sheets --out mapped --workbook {out}/book.xlsx",
    "cohort render": "cohort render --format tsv --program-id DEMO-CA --out {out}",
    "cohort template": "cohort template records --out {out}/records.csv",
}


def test_that_list_has_every_command_with_an_out():
    def writers(group, words=()):
        for name, command in group.commands.items():
            if hasattr(command, "commands"):
                yield from writers(command, (*words, name))
            elif any("--out" in option.opts for option in command.params):
                yield " ".join((*words, name))

    assert set(writers(typer.main.get_command(cli.app))) <= COMMANDS.keys()


@pytest.fixture(scope="module")
def few(population, tmp_path_factory):
    """Every third reading, for speed."""
    data = shutil.copytree(population, tmp_path_factory.mktemp("few") / "data")
    lines = (data / "observations.csv").read_text().splitlines(keepends=True)
    (data / "observations.csv").write_text("".join(lines[::3]))
    return data


@pytest.mark.parametrize("name", COMMANDS)
def test_aimed_at_its_own_input_or_a_strangers_files_a_command_changes_none(name, again, first, population):
    here, command = again.folder, COMMANDS[name]
    shutil.copytree(population, here / "data")
    shutil.copytree(first.out, here / "model")
    shutil.copytree(ROOT / "examples" / "cohort", here / "cohort")
    if name == "cohort render":
        call(again, "cohort map cohort/mcode.yml cohort/sheets --out mcode")
        call(again, "cohort load mcode")

    # What it writes where there is room tells which names a stranger's files must have to be in its way.
    assert call(again, command.format(out="room")).returncode == 0
    names = list(contents(here / "room"))
    assert names
    if name != "cohort template":  # that one is for the user to fill in, so it is never replaced
        assert call(again, command.format(out="room")).returncode == 0

    for file in (here / "theirs" / each for each in [*names, "report.json", "notes.txt"]):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps({"format_version": 1, "files": ["notes.txt", *names]}))
    inputs = ["cohort", "cohort/sheets"] if name.startswith("cohort") else ["data", "model"]
    for out in ["theirs", *(inputs if name != "run" else ["data"])]:
        before = contents(here / out)
        done = call(again, command.format(out=out))
        assert contents(here / out).items() >= before.items()
        assert done.returncode == 2 or (done.returncode == 0 and out != "theirs"), done.stderr
        assert done.returncode == 0 or done.stderr.count("\n") == 1


def call(project, command):
    return project.heartline(*command.split(), status=None)


def write(out, command="features", inputs=(), **files):
    with whole_files(out, command, inputs) as draft:
        for name, text in files.items():
            (draft / name).write_text(text)


def test_a_file_is_replaced_only_by_its_maker_while_unchanged_and_not_an_input(tmp_path):
    write(tmp_path, a="1", b="1")
    (tmp_path / "link").symlink_to(tmp_path / "a")
    with pytest.raises(InputError, match="another command's results"):
        write(tmp_path, "score", a="2")
    with pytest.raises(InputError, match="this command reads"):
        write(tmp_path, inputs=[tmp_path / "link"], a="2")
    with pytest.raises(InputError, match="did not make"):
        write(tmp_path, a="2", link="2")
    (tmp_path / "b").write_text("my notes")
    with pytest.raises(InputError, match="changed since"):
        write(tmp_path, a="2", b="2")
    assert contents(tmp_path) == {"a": b"1", "b": b"my notes", "link": b"1"}
    write(tmp_path, c="3")
    assert contents(tmp_path) == {"b": b"my notes", "c": b"3"}


def test_an_empty_file_is_replaced_and_stays_private_unless_it_is_an_input_or_a_link(tmp_path):
    file, link = tmp_path / "made-by-mktemp.csv", tmp_path / "link.csv"
    file.touch(0o600)
    link.symlink_to(file)
    for target, inputs in ((file, [file]), (link, [])):
        with pytest.raises(InputError, match="would replace"), whole_file(target, "score", inputs) as draft:
            draft.write_text("scores")
    with whole_file(file, "score") as draft:
        draft.write_text("scores")
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("scores", 0o600)


def test_scores_in_two_formats_each_keep_their_own_reports(again, population):
    def score(name, day):
        again.heartline("score", 1, population, "--out", name, "--as-of", day)
        return {file.name: json.loads(file.read_text())["as_of"] for file in again.folder.glob("*.drift.json")}

    score("s.csv", "2019-01-01")
    assert score("s.parquet", "2020-01-01") == {"s.drift.json": "2019-01-01", "s.parquet.drift.json": "2020-01-01"}
    assert score("s.csv", "2021-01-01") == {"s.drift.json": "2021-01-01", "s.parquet.drift.json": "2020-01-01"}


def test_a_ledger_cannot_name_a_file_outside_its_folder(tmp_path):
    write(tmp_path, a="1")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / LEDGER).write_text((tmp_path / LEDGER).read_text().replace('"a"', '"../a"'))
    write(tmp_path / "out", b="1")
    assert (tmp_path / "a").exists()


def test_a_replaced_file_keeps_its_mode_and_a_log_grows(tmp_path):
    write(tmp_path, a="1")
    (tmp_path / "a").chmod(0o640)
    write(tmp_path, a="2")
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o640
    for line in "xy":
        append_to(tmp_path / "log", "cohort", line)
    assert (tmp_path / "log").read_text() == "xy"


def test_another_format_leaves_nothing_of_the_last_here_or_in_s3(cloud, project, few):
    s3, prefix = cloud.client("s3"), f"s3://{cloud.outputs['BucketName']}/exports/mine"
    objects.put(s3, b"mine", f"{prefix}/notes.txt")
    for form in ("meds", "parquet", "csv"):
        for out in ("out", prefix):
            cloud.heartline("features", few, "--format", form, "--out", out)
    names = {"features.csv", "code_inputs.csv", "codes.csv", "quality.json", LEDGER}
    assert {path.name for path in (project.folder / "out").iterdir()} == names
    assert objects.list_objects(s3, prefix).keys() == names | {"notes.txt"}

    objects.put(s3, b"mine", f"{prefix}/features.parquet")
    before = objects.list_objects(s3, prefix)
    assert f"{prefix}/features.parquet" in cloud.heartline("features", few, "--out", prefix, status=2).err
    assert objects.list_objects(s3, prefix) == before


_WAIT_WITH_DRAFTS = """
import sys, time
from pathlib import Path
from heartline.common import scratch
from heartline.common import files as outputs
scratch.unwind_on_signals()
with scratch.scratch_folder() as spill, outputs.whole_files(Path("new/out"), "features") as draft:
    (spill / "rows").touch(), (draft / "rows").touch()
    time.sleep(100)
"""


@pytest.mark.parametrize("ending", [signal.SIGHUP, signal.SIGTERM, signal.SIGKILL])
def test_no_draft_outlasts_a_closed_terminal_or_the_next_command_after_a_kill(project, tmp_path_factory, ending):
    temporary = tmp_path_factory.mktemp("temporary")
    for theirs in (temporary / "heartline-notes", project.folder / ".draft-of-my-paper"):
        theirs.mkdir()
    project.env["TMPDIR"] = str(temporary)

    def left():
        return [*temporary.rglob("rows"), *project.folder.rglob("rows")]

    writer = subprocess.Popen(
        [sys.executable, "-c", _WAIT_WITH_DRAFTS],
        cwd=project.folder,
        env=project.env,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    wait_for(lambda: len(left()) == 2)
    project.heartline("--help", apart=True)
    assert len(left()) == 2  # they are in use
    writer.send_signal(ending)
    writer.wait()
    if ending == signal.SIGKILL:
        assert len(left()) == 2
        project.heartline("--help", apart=True)
    assert [path.name for path in temporary.iterdir()] == ["heartline-notes"]
    assert {path.name for path in project.folder.iterdir()} == {".draft-of-my-paper", "study.toml"}


@pytest.mark.parametrize("full", ["out", "temporary"])
@pytest.mark.parametrize("names_the_file", [True, False])
def test_a_full_disk_is_named(tmp_path, monkeypatch, full, names_the_file):
    folders = {"out": tmp_path, "temporary": Path(tempfile.gettempdir())}
    usage = shutil.disk_usage(tmp_path)
    # A library that names the file may have removed it again, which leaves room on the disk.
    monkeypatch.setattr(shutil, "disk_usage", lambda at: usage._replace(free=names_the_file or at != folders[full]))
    with (
        pytest.raises(HeartlineError, match=f"The disk that holds {folders[full]} is full"),
        whole_file(tmp_path / "scores.csv", "score") as draft,
        scratch_folder() as spill,
    ):
        file = [str(draft if full == "out" else spill)] if names_the_file else []
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), *file)
    assert list(tmp_path.iterdir()) == []

"""The wide build and the whole run beside hand-written queries, and how they grow.

    python benchmarks/scaling.py FOLDER [--rounds 7] [--only wide,run] [--times 10] [--made KEPT] [--meds-tab BIN]

FOLDER holds Synthea's patients.csv, conditions.csv and observations.csv, unpacked. KEPT is a folder in which the
made-up records of `growth` stay for the next time. BIN is the bin folder of an environment with MEDS-Tab 0.2.0, which
needs Python 3.12. Each figure is the median of whole processes that take turns. The longest jobs are run once.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb
from processes import FIRST_RELEASE, HEARTLINE, HERE, Cost, measure

Line = tuple[str, Cost, str, Cost]  # a job and its cost, then what it is held against
Job = Callable[[], Cost]
PATIENT_COLUMNS = {"patients": "Id", "conditions": "PATIENT", "observations": "PATIENT"}
LISTED_ROWS = 'min_history_days = 0\n[index]\nat = "table"\nfile = "index.parquet"\n'


@dataclass
class Bench:
    data: Path
    work: Path
    rounds: int
    times: int
    made: Path | None
    meds_tab: Path | None

    def __post_init__(self) -> None:
        self.index = self.work / "index.parquet"
        self.features(FIRST_RELEASE)()
        duckdb.execute(
            "COPY (SELECT patient_id, index_date FROM read_parquet($rows) WHERE label IS NOT NULL) TO $index",
            {"rows": str(self.work / "features/features.parquet"), "index": str(self.index)},
        )

    def race(self, *jobs: Job, rounds: int | None = None) -> list[Cost]:
        found = [[job() for job in jobs] for _ in range(rounds or self.rounds)]
        return [Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*found, strict=True)]

    def study(self, name: str, text: str) -> Path:
        (self.work / f"{name}.toml").write_text(text, encoding="utf-8")
        return self.work / f"{name}.toml"

    def features(self, study: Path, data: Path | None = None) -> Job:
        return lambda: measure(
            [*HEARTLINE, "features", data or self.data, "--study", study, "--out", self.work / "features"]
        )

    def bare_query(self) -> Cost:
        return measure([sys.executable, HERE / "all_codes.py", self.data, self.index, self.work / "bare.parquet"])

    def run(self, *arguments: str | Path, sums_memory: bool = True) -> Cost:
        shutil.rmtree(self.work / "home", ignore_errors=True)
        return measure([*HEARTLINE, "run", *arguments], sums_memory, HEARTLINE_HOME=str(self.work / "home"))

    def whole_run(self, sums_memory: bool = False) -> Cost:
        return self.run(self.data, "--out", self.work / "results", sums_memory=sums_memory)


def wide(bench: Bench) -> Iterator[Line]:
    ours, bare = bench.race(bench.features(bench.study("listed", LISTED_ROWS)), bench.bare_query)
    yield "Checked inputs from every code, for the first release's rows", ours, "`all_codes.py`", bare
    if bench.meds_tab:
        yield "MEDS-Tab, from Parquet", _meds_tab(bench, bench.meds_tab), "`all_codes.py`", bare


def _meds_tab(bench: Bench, tools: Path) -> Cost:
    meds, out = bench.work / "meds", bench.work / "tabular"
    measure(
        [*HEARTLINE, "features", bench.data, "--study", bench.work / "listed.toml", "--format", "meds", "--out", meds]
    )
    for folder in (meds / "data", meds / "labels"):  # it expects a folder for each split
        (folder / "train").mkdir()
        (folder / "0.parquet").rename(folder / "train" / "0.parquet")
    common = [f"input_dir={meds / 'data'}", f"output_dir={out}"]
    summaries = [
        "tabularization.window_sizes=[365d,full]",
        "tabularization.aggs=[code/count,value/sum,value/min,value/max]",
    ]
    costs = [
        measure([tools / "meds-tab-describe", *common]),
        measure([tools / "meds-tab-tabularize-time-series", *common, *summaries, f"input_label_dir={meds / 'labels'}"]),
    ]
    return Cost(sum(c.seconds for c in costs), sum(c.cpu_seconds for c in costs), max(c.mebibytes for c in costs))


def listed(bench: Bench) -> Iterator[Line]:
    peer = [sys.executable, HERE / "peers.py", "duckdb", bench.data, bench.work / "peer.parquet"]
    parsing = [sys.executable, HERE / "parse_only.py", bench.data]
    jobs = bench.features(FIRST_RELEASE), bench.features(FIRST_RELEASE, _few_patients(bench)), lambda: measure(parsing)
    ours, few, parsed, bare = bench.race(*jobs, lambda: measure(peer))
    yield "`features` with `first_release.toml`", ours, "DuckDB in `peers.py`", bare
    yield "Of that, start-up and planning: the same on 1 patient in 256", few, "DuckDB in `peers.py`", bare
    yield "Of that, Arrow's CSV reader and nothing else", parsed, "DuckDB in `peers.py`", bare


def _few_patients(bench: Bench) -> Path:
    (folder := bench.work / "few").mkdir()
    for table, patient in PATIENT_COLUMNS.items():
        duckdb.execute(
            f"COPY (FROM read_csv($source, all_varchar = true) WHERE md5({patient}) < '01') TO $target",
            {"source": str(bench.data / f"{table}.csv"), "target": str(folder / f"{table}.csv")},
        )
    return folder


def run(bench: Bench) -> Iterator[Line]:
    """Summing the memory of a run's processes slows it, and not the query. So that takes a round of its own."""
    first, bare, sample = bench.race(bench.whole_run, bench.bare_query, partial(bench.run, sums_memory=False))
    yield "A whole default `run`", first._replace(mebibytes=bench.whole_run(True).mebibytes), "`all_codes.py`", bare
    yield "`make run`", sample._replace(mebibytes=bench.run().mebibytes), "`all_codes.py`", bare


def growth(bench: Bench) -> Iterator[Line]:
    """Two sizes of the same made-up records, in which no patient is a copy."""
    folders = [(bench.made or bench.work) / str(scale) for scale in (1, bench.times)]
    for folder in folders:
        if not folder.exists():
            measure([sys.executable, HERE / "make_records.py", folder, "--scale", folder.name])
    few, many = map(bench.run, folders)
    yield f"A whole run on `make_records.py --scale {bench.times}`", many, "scale 1", few


def explanation(bench: Bench) -> Iterator[Line]:
    """These are calls within one process, whose start-up is not counted."""
    if not (bench.work / "results").exists():
        bench.whole_run()
    file = bench.work / "calls.json"
    measure([sys.executable, HERE / "explaining.py", bench.work / "results/model.tar.gz", bench.data, file])
    scoring, after_it, alone = (Cost(*each) for each in json.loads(file.read_bytes()))
    yield "`Model.explain`, after `score` or another explanation", after_it, "`Model.score`", scoring
    yield "`Model.explain`, as the first call on those records", alone, "`Model.score`", scoring


def hospital(bench: Bench) -> Iterator[Line]:
    """The simulator itself needs 12 GiB for a million patients."""
    costs = []
    for patients in (100_000, 1_000_000):
        folder = bench.work / f"hospital{patients}"
        measure([sys.executable, HERE / "simulate_hospital.py", folder, str(patients)])
        costs.append(bench.run(folder / "records", "--study", folder / "study.toml"))
        shutil.rmtree(folder)
    yield "A whole run on a million patients of `simulate_hospital.py`", costs[1], "100,000", costs[0]


def conditions(bench: Bench) -> Iterator[Line]:
    query = "SELECT DISTINCT CODE FROM read_csv($file, all_varchar = true) ORDER BY 1"
    codes = [code for (code,) in duckdb.execute(query, {"file": str(bench.data / "conditions.csv")}).fetchall()]

    def listing(count: int) -> Job:
        text = "".join(f'[conditions.c{n}]\ncodes = ["{codes[n % len(codes)]}"]\n' for n in range(count))
        return bench.features(bench.study(f"conditions{count}", text))

    many, few = bench.race(listing(3000), listing(300), rounds=1)
    yield "`features` with 3,000 listed conditions", many, "300", few


def files(bench: Bench) -> Iterator[Line]:
    folder = bench.work / "parts"
    (folder / "observations").mkdir(parents=True)
    for name in ("patients.csv", "conditions.csv"):
        shutil.copy(bench.data / name, folder)
    size = (bench.data / "observations.csv").stat().st_size // 5000
    with (bench.data / "observations.csv").open("rb") as whole:
        header = whole.readline()
        for number, lines in enumerate(iter(lambda: whole.readlines(size), [])):
            (folder / "observations" / f"{number}.csv").write_bytes(b"".join([header, *lines]))
    many, one = bench.race(bench.features(FIRST_RELEASE, folder), bench.features(FIRST_RELEASE), rounds=3)
    yield "`features` from 5,000 files", many, "one file", one
    shutil.rmtree(folder)


def main() -> None:
    parts = {part.__name__: part for part in (wide, listed, run, growth, explanation, hospital, conditions, files)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", default=",".join(parts), help="of " + ", ".join(parts))
    parser.add_argument("--times", type=int, default=10)
    parser.add_argument("--made", type=Path, metavar="KEPT")
    parser.add_argument("--meds-tab", type=Path, metavar="BIN")
    given = parser.parse_args()
    print("| Job | Seconds | Peak MiB | Against | Its seconds | Times that | Times its CPU |")
    print("|---|--:|--:|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(given.folder.absolute(), Path(work), given.rounds, given.times, given.made, given.meds_tab)
        for name, ours, against, other in (line for part in given.only.split(",") for line in parts[part](bench)):
            ratios = f"{ours.seconds / other.seconds:.2f} | {ours.cpu_seconds / other.cpu_seconds:.2f}"
            print(
                f"| {name} | {ours.seconds:.1f} | {ours.mebibytes:,.0f} | {against} | {other.seconds:.1f} | {ratios} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

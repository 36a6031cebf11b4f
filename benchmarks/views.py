"""The time and memory of a build through views, beside the same build without them.

    python benchmarks/views.py FOLDER --times 10

FOLDER is a Synthea export. Its patients are copied under new ids, which is fair to a build, though not to a model.
Every row of every table passes through a view, and every date through `as_time`.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import duckdb
from processes import measure

STUDY = '''[views]
patients = """SELECT Id, as_date(BIRTHDATE) AS BIRTHDATE, as_date(DEATHDATE) AS DEATHDATE, GENDER, MARITAL, RACE,
    ETHNICITY FROM raw.patients"""
conditions = "SELECT as_date(START) AS START, PATIENT, CODE, DESCRIPTION FROM raw.conditions"
observations = """SELECT as_time(DATE) AS DATE, PATIENT, CODE, DESCRIPTION, VALUE, UNITS
    FROM raw.observations JOIN raw.patients ON PATIENT = Id"""
'''
# The command would exit with 1, since copies of a patient make any chance change in a rare test look real.
BUILD = "import sys, heartline; heartline.write_features(*sys.argv[1:3], study=sys.argv[3] or None)"


def main(folder: Path, times: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        data, study = Path(scratch, "data"), Path(scratch, "study.toml")
        data.mkdir()
        study.write_text(STUDY)
        for table, key in {"patients": "Id", "conditions": "PATIENT", "observations": "PATIENT"}.items():
            for copy in range(times):
                with duckdb.connect() as connection:
                    connection.execute(
                        f"""COPY (SELECT * REPLACE (md5({key} || {copy})::UUID AS {key})
                        FROM read_csv($source, all_varchar = true)) TO $target""",
                        {"source": f"{folder}/{table}.csv*", "target": str(data / f"{table}_{copy}.csv")},
                    )
        for name, file in {"Through views": str(study), "Without": ""}.items():
            out = Path(scratch, name)
            cost = measure([sys.executable, "-P", "-c", BUILD, data, out, file])
            rows = json.loads((out / "quality.json").read_text())["result"]["rows"]
            print(
                f"{name}: {cost.seconds:.0f} s, {cost.cpu_seconds:.0f} CPU s, {cost.mebibytes:,.0f} MiB, {rows:,} rows"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--times", type=int, default=10)
    arguments = parser.parse_args()
    main(arguments.folder, arguments.times)

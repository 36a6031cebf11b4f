import os
import subprocess
import sys

import pandas as pd
import pytest

from heartline.common.errors import InputError
from heartline.processing.step import process
from heartline.processing.study import load_study
from tests.processing import records as r


def test_bad_input_gets_one_line_and_leaves_earlier_results_whole(heartline, tmp_path, new_folder):
    folder = r.write_synthea(r.population(), new_folder())
    assert heartline("features", folder, "--out", "out").returncode == 0
    before = {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    (folder / "conditions.csv").write_text("START,PATIENT\n")
    done = heartline("features", folder, "--out", "out")
    assert done.returncode == 2
    assert done.stderr.startswith("Error: conditions.csv has no column CODE") and done.stderr.count("\n") == 1
    assert {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()} == before
    assert set(before) > {"features.parquet", "code_inputs.parquet", "codes.parquet", "quality.json"}


def test_too_few_outcomes_to_train_write_nothing(tmp_path, new_folder):
    with pytest.raises(InputError, match="Too few patients have the outcome"):
        process(r.write_synthea(r.population(), new_folder()), tmp_path / "out", load_study())
    assert not list(tmp_path.iterdir())


def test_csv_keeps_text_from_being_a_formula(heartline, tmp_path, new_folder):
    folder = r.write_synthea(r.ending().patient("=1+1").reading("=1+1", "2015-01-01"), new_folder())
    assert heartline("features", folder, "--out", "out", "--format", "csv").returncode == 0
    assert pd.read_csv(tmp_path / "out/features.csv").patient_id.tolist() == ["'=1+1", "bystander"]


def test_the_command_imports_only_what_it_uses(tmp_path, sample):
    command = [sys.executable, "-X", "importtime", "-m", "heartline", "features", sample, "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "duckdb" in imported
    assert not imported & {"pandas", "sagemaker", "boto3", "sklearn", "pyspark", "sqlalchemy", "rich"}


def test_launching_a_run_imports_no_library_of_the_models():
    program = "import sys, heartline.pipeline.cli, heartline.pipeline.api.launching; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "duckdb" in imported
    assert not set(imported) & {"xgboost", "sklearn", "scipy", "matplotlib", "sagemaker", "boto3"}


@pytest.mark.parametrize(
    ("options", "env", "message"),
    [
        pytest.param(
            ["--engine", "spark"], {"JAVA_HOME": "", "PATH": os.devnull}, "needs Java", marks=pytest.mark.slow
        ),
        ([], {"HEARTLINE_MEMORY_LIMIT": "plenty"}, "no memory limit"),
    ],
)
def test_a_wrong_setting_gets_one_line(heartline, sample, options, env, message):
    done = heartline("features", sample, "--out", "out", *options, env=env)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and message in done.stderr

"""The Process job under a stand-in for SageMaker's Spark launcher, which starts the real spark-submit."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest

from heartline.processing.study import load_study, write_study
from tests.pipeline.support import plain_environment

pytestmark = pytest.mark.slow

# As the real one does, it sizes the executors for an ml.m5.xlarge, and answers any failure with words of its own.
LAUNCHER = """#!/bin/sh
"$SPARK_HOME/bin/spark-submit" --master 'local[1]' --conf spark.ui.enabled=false --conf spark.driver.host=127.0.0.1 \\
    --conf spark.executor.memory=12399m --conf spark.executor.memoryOverhead=1239m "$@" && exit
mkdir -p "$HEARTLINE_ML_ROOT/output"
echo "Algorithm Error: spark failed with a non-zero exit code" > "$HEARTLINE_ML_ROOT/output/message"
exit 1
"""
STEP = """
def numbered(quarters):
    from pyspark.sql import functions

    print("beside Java:", quarters.sparkSession.conf.get("spark.executor.memoryOverhead"))
    return quarters.withColumn("number", functions.udf(int, "int")("patient_id"))
"""


def test_a_failing_step_keeps_its_message_and_status_and_logs_no_patient(population, tmp_path, need):
    need(shutil.which("java"), "Spark needs Java")
    (tmp_path / "smspark-submit").write_text(LAUNCHER)
    (tmp_path / "smspark-submit").chmod(0o755)
    (tmp_path / "steps.py").write_text(STEP)
    (tmp_path / "study.toml").write_text('[[steps]]\nname = "numbered"\non = "quarters"\npyspark = "steps.py:numbered"')
    write_study(load_study(tmp_path / "study.toml"), tmp_path / "processing" / "study")
    data = shutil.copytree(population, tmp_path / "data")
    pd.read_csv(data / "observations.csv", nrows=500).to_csv(data / "observations.csv", index=False)
    settings = plain_environment() | {
        "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
        "SPARK_HOME": str(Path(find_spec("pyspark").origin).parent),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "localhost",
        "PYSPARK_PYTHON": sys.executable,
        "HEARTLINE_ML_ROOT": str(tmp_path),
        "HEARTLINE_DATA": str(data),
    }
    command = [sys.executable, "-m", "heartline.pipeline.job", "spark"]
    job = subprocess.run(command, env=settings, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    assert job.returncode == 2, job.stdout
    assert (tmp_path / "output" / "message").read_text().startswith("InputError: The step 'numbered' failed")
    assert "beside Java: 10229m" in job.stdout
    assert not any(patient in job.stdout for patient in pd.read_csv(population / "patients.csv")["Id"])

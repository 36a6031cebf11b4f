"""The Process job inside SageMaker's Spark image, whose launcher needs two things put right."""

import os
import subprocess
from pathlib import Path

from heartline.pipeline.container import failure_in
from heartline.processing.errors import HeartlineError
from heartline.processing.scratch import scratch_folder

LAUNCHER = "smspark-submit"
_DRIVER = "import sys\nfrom heartline.pipeline.job import main\nsys.exit(main(['spark']))\n"
_HEAP_SHARE = 0.25


def submit() -> None:
    """Start the cluster and the driver. The launcher replaces the job's last words, so the driver's go elsewhere."""
    with scratch_folder() as folder:
        (folder / "driver.py").write_text(_DRIVER, encoding="utf-8")
        status = subprocess.call([LAUNCHER, folder / "driver.py"], env=os.environ | {"HEARTLINE_SAID": str(folder)})
        if status:
            said = "".join(file.read_text(encoding="utf-8") for file in Path(folder).glob("message"))
            raise failure_in(said) or HeartlineError(f"Spark ended with status {status}. The step's log has its words.")


def make_room_for_python() -> None:
    """The launcher gives nine tenths of an executor's memory to Java, but our work is done in Python, beside it."""
    from pyspark import SparkConf, SparkContext

    SparkContext.setSystemProperty("spark.app.name", "heartline")  # joins Java, so that SparkConf has its settings
    given = SparkConf()
    heap, beside = (given.get(f"spark.executor.{name}") or "" for name in ("memory", "memoryOverhead"))
    if heap.endswith("m") and beside.endswith("m"):  # as the launcher writes them
        total = int(heap[:-1]) + int(beside[:-1])
        java = int(total * _HEAP_SHARE)
        SparkContext.setSystemProperty("spark.executor.memory", f"{java}m")
        SparkContext.setSystemProperty("spark.executor.memoryOverhead", f"{total - java}m")

"""Starting the Process job in SageMaker's Spark image, so that it keeps its messages and has memory for Python."""

import os
import subprocess
from pathlib import Path

from heartline.common.errors import HeartlineError
from heartline.common.scratch import scratch_folder
from heartline.pipeline.container import failure_in

LAUNCHER = "smspark-submit"
_DRIVER = "import sys\nfrom heartline.pipeline.job import main\nsys.exit(main(['spark']))\n"
_HEAP_SHARE = 0.25


def submit() -> None:
    """Start the cluster and the driver. The launcher overwrites a job's message, so ours goes to another folder."""
    with scratch_folder() as folder:
        (folder / "driver.py").write_text(_DRIVER, encoding="utf-8")
        status = subprocess.call(
            [LAUNCHER, folder / "driver.py"], env=os.environ | {"HEARTLINE_FAILURE_FOLDER": str(folder)}
        )
        if status:
            message = "".join(file.read_text(encoding="utf-8") for file in Path(folder).glob("message"))
            raise failure_in(message) or HeartlineError(
                f"Spark ended with status {status}. The step's log has its messages."
            )


def give_memory_to_python() -> None:
    """The launcher gives nine tenths of an executor's memory to Java, but our work is done in Python, beside it."""
    from pyspark import SparkConf, SparkContext

    SparkContext.setSystemProperty(
        "spark.app.name", "heartline"
    )  # connects to Java, so that SparkConf has its settings
    given = SparkConf()
    heap, overhead = (given.get(f"spark.executor.{name}") or "" for name in ("memory", "memoryOverhead"))
    if heap.endswith("m") and overhead.endswith("m"):  # as the launcher writes them
        total = int(heap[:-1]) + int(overhead[:-1])
        java = int(total * _HEAP_SHARE)
        SparkContext.setSystemProperty("spark.executor.memory", f"{java}m")
        SparkContext.setSystemProperty("spark.executor.memoryOverhead", f"{total - java}m")

"""Starting Spark, or joining the session that spark-submit or a notebook has started."""

import importlib.util
import logging
import os
import re
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from heartline.common.errors import HeartlineError, InputError
from heartline.common.scratch import scratch_folder

_QUIET = f'"-Dlog4j2.configurationFile={Path(__file__).with_name("quiet.properties").resolve().as_uri()}"'


def check_spark() -> None:
    if not importlib.util.find_spec("pyspark"):
        raise InputError("The Spark engine needs PySpark. Install Heartline with its extra: pip install '.[spark]'.")
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=str(Path(home, "bin")) if home else None):
        where = f"JAVA_HOME ({home}) has no bin/java" if home else "there is no java on PATH"
        raise InputError(f"The Spark engine needs Java, and {where}. Install Java 17, or leave out --engine spark.")


@contextmanager
def open_session() -> Iterator[Any]:
    check_spark()
    from py4j.protocol import Py4JError
    from pyspark.sql import SparkSession

    running = SparkSession.getActiveSession()
    with scratch_folder() as scratch, warnings.catch_warnings():
        # Spark gets only Arrow data from us, so its warning about the version of pandas does not apply.
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        session = running or _start(scratch)
        try:
            yield session
        except Py4JError as error:
            # Only the kind of error: its text could quote a record.
            kinds = re.findall(r"\w+(?:Error|Exception)\b", str(error)) or ["an error"]
            raise HeartlineError(
                f"Spark failed with {kinds[-1]}. Check its workers' memory, disks and packages."
            ) from None
        finally:
            if not running:
                session.stop()


def _start(scratch: Path) -> Any:
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.appName("heartline").config("spark.ui.showConsoleProgress", "false")
    # Spark's logs quote the errors of failed tasks, and so patients' records. Executors with Heartline at this
    # path start with logging off. From Spark 4 on, the driver also tells any others.
    builder.config("spark.log.level", "OFF").config("spark.executor.syncLogLevel.enabled", "true")
    builder.config("spark.executor.extraJavaOptions", _QUIET)
    for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
        logging.getLogger(name).disabled = True
    # spark-submit has started Java already, with its own master and settings.
    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        master = os.environ.get("HEARTLINE_SPARK_MASTER", "local[*]")
        builder.master(master).config("spark.ui.enabled", "false")
        builder.config("spark.driver.extraJavaOptions", _QUIET)
        if master.startswith("local"):
            os.environ |= {
                "PYSPARK_PYTHON": sys.executable,
                "SPARK_LOCAL_IP": "127.0.0.1",
                "SPARK_LOCAL_HOSTNAME": "localhost",
            }
            builder.config("spark.driver.host", "127.0.0.1").config("spark.driver.bindAddress", "127.0.0.1")
            builder.config("spark.local.dir", str(scratch)).config("spark.driver.memory", "2g")
    try:
        return builder.getOrCreate()
    except Exception as error:  # PySpark's type for this differs by version
        raise HeartlineError(f"Spark did not start ({type(error).__name__}). It needs Java 17 and a master.") from None

"""The environment for child processes that must not reach the user's AWS account or the network.

The SageMaker SDK sends telemetry, looks up roles and reads the user's settings unasked. So it is only ever imported
in a child process with this environment. Calls to real AWS are made with plain boto3, in the parent.
"""

import os
import secrets
import sys
from pathlib import Path

REGION = "us-east-1"
_CODE_ROOT = Path(__file__).parents[3]
_SDK_CONFIG = str(Path(__file__).parents[1] / "sdk" / "config.yaml")


def python_module(name: str, *arguments: str) -> list[str]:
    # -P keeps the working folder off the path: it may hold files that shadow a library.
    return [sys.executable, "-P", "-m", name, *arguments]


def code_path() -> str:
    """The PYTHONPATH by which a child process finds this code, from any working folder."""
    paths = [str(Path(entry).absolute()) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return os.pathsep.join([*paths, str(_CODE_ROOT)])


def offline_environment() -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(("AWS_", "SAGEMAKER_", "BOTO", "MOTO_", "S3_", "MLFLOW_"))
        and not name.upper().endswith("_PROXY")
    }
    return kept | {
        "PYTHONPATH": code_path(),
        "AWS_ACCESS_KEY_ID": secrets.token_hex(16),  # the local S3 server answers to this key alone
        "AWS_SECRET_ACCESS_KEY": "local",
        "AWS_DEFAULT_REGION": REGION,
        "AWS_ENDPOINT_URL": "http://127.0.0.1:9",  # loopback's discard port, until there is a server
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "NO_PROXY": "*",  # macOS would otherwise take the system's proxy
        "SAGEMAKER_ADMIN_CONFIG_OVERRIDE": _SDK_CONFIG,
        "SAGEMAKER_USER_CONFIG_OVERRIDE": _SDK_CONFIG,
        "SAGEMAKER_VALIDATE_ROLE": "false",
        "OPENBLAS_NUM_THREADS": "1",  # the jobs use no more, and idle ones spin for a while in each new process
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
    }


def require_offline() -> None:
    if os.environ.get("SAGEMAKER_USER_CONFIG_OVERRIDE") != _SDK_CONFIG:
        raise RuntimeError("Import the SageMaker SDK only in a process started with offline_environment().")

"""How long a warm server takes over one patient's records, and whether it gives the batch risk.

    python benchmarks/serving.py MODEL DATA [PATIENTS]

DATA is a folder of CSV or Parquet tables as Synthea writes them, or of FHIR bundles with one patient each. The image's
own entry point serves MODEL on loopback, and gets each patient in a request of their own. SERVER_PYTHON may name the
interpreter of another environment, such as one with only infra/requirements.txt.
"""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pandas as pd
import psutil

import heartline
from heartline.training.model import load_model

TABLES = ("patients", "conditions", "observations", "medications", "procedures", "encounters")
WARMING_REQUESTS = 3


def requests_of(data: Path, as_of: str, most: int) -> Iterator[tuple[str, str]]:
    """Each patient's content type and body."""
    for file in sorted(data.glob("*.json"))[:most]:
        yield "application/fhir+json", json.dumps(json.loads(file.read_bytes()) | {"timestamp": f"{as_of}T12:00:00Z"})
    files = {name: file for name in TABLES for file in data.glob(f"{name}.*")}
    tables = {
        name: pd.read_parquet(file).astype("string").fillna("")
        if file.suffix == ".parquet"
        else pd.read_csv(file, dtype=str, keep_default_na=False)
        for name, file in files.items()
    }
    if not tables:
        return
    people = tables.pop("patients")
    people = people.sample(min(most, len(people)), random_state=0)
    tables = {name: table[table["PATIENT"].isin(people["Id"])] for name, table in tables.items()}
    for person in people.to_dict("records"):
        own = {name: table[table["PATIENT"] == person["Id"]].to_dict("records") for name, table in tables.items()}
        yield "application/json", json.dumps({"as_of": as_of, "patients": [person], **own})


@contextmanager
def server(model: Path) -> Iterator[tuple[HTTPConnection, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as root:
        (Path(root) / "model").mkdir()
        load_model(model).save(Path(root) / "model")
        place = {"HEARTLINE_ML_ROOT": root, "HEARTLINE_BIND_TO_HOST": "127.0.0.1", "SAGEMAKER_BIND_TO_PORT": str(port)}
        command = [os.environ.get("SERVER_PYTHON", sys.executable), "-P", "-m", "heartline.pipeline.job", "serve"]
        with subprocess.Popen(command, env=os.environ | place, stdout=subprocess.DEVNULL) as process:
            try:
                connection = HTTPConnection("127.0.0.1", port)
                while process.poll() is None:
                    try:
                        connection.connect()
                        break
                    except ConnectionRefusedError:
                        time.sleep(0.2)
                yield connection, psutil.Process(process.pid)
            finally:
                process.terminate()


def main(model: Path, data: Path, patients: int) -> None:
    batch = heartline.load_model(model).score(data, as_of=os.environ.get("AS_OF"), quiet=True)
    risks = dict(zip(batch["patient_id"], batch["risk"], strict=True))
    reasons = dict(zip(batch.unscored["patient_id"], batch.unscored["reason"], strict=True))
    requests = list(requests_of(data, batch.drift["as_of"], patients))
    seconds, differences, disagreements = [], [], 0
    with server(model) as (connection, process):

        def ask(content_type: str, body: str) -> dict:
            connection.request("POST", "/invocations", body.encode(), {"Content-Type": content_type})
            return json.loads(connection.getresponse().read())

        for _ in range(WARMING_REQUESTS):
            ask(*requests[0])
        cpu_before = sum(process.cpu_times()[:2])
        for request in requests:
            start = time.perf_counter()
            answer = ask(*request)
            seconds.append(time.perf_counter() - start)
            if "error" in answer:
                print(f"Refused: {answer['error']}")
            scored, unscored = answer.get("predictions", []), answer.get("unscored", [])
            differences += [
                abs(each["risk"] - risks[each["patient_id"]]) for each in scored if each["patient_id"] in risks
            ]
            agrees = [each["patient_id"] in risks for each in scored]
            agrees += [reasons.get(each["patient_id"]) == each["reason"] for each in unscored]
            disagreements += agrees != [True]
        cpu, memory = sum(process.cpu_times()[:2]) - cpu_before, process.memory_info().rss
    sizes = [len(body) / 1000 for _, body in requests]
    print(
        f"{len(requests)} requests of {statistics.median(sizes):,.0f} kB at the median, and {max(sizes):,.0f} at most"
    )
    print(f"Seconds: {statistics.median(seconds):.3f} at the median, and {max(seconds):.3f} at most")
    print(f"The server: {cpu / len(requests):.3f} CPU seconds a request on average, and {memory / 1e6:,.0f} MB")
    print(f"{len(differences)} risks, at most {max(differences, default=0):.1e} from the batch's")
    print(f"{disagreements} patients are scored or left out otherwise than in the batch")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else 100)

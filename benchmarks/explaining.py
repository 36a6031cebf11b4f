"""The costs of scoring everyone, of then explaining one patient, and of explaining one with no earlier build to use.

    python benchmarks/explaining.py MODEL DATA OUT.json

`scaling.py` runs this, and shows the figures. Each call's memory is the process's peak so far.
"""

import json
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from processes import Cost

import heartline
from heartline.training.scoring import last_build


def main(file: str, data: str, out: str) -> None:
    costs = []

    def timed(call: Callable[[], Any]) -> Any:
        start, cpu = time.perf_counter(), time.process_time()
        result = call()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        costs.append(Cost(time.perf_counter() - start, time.process_time() - cpu, peak))
        return result

    model = heartline.load_model(file)
    highest = timed(lambda: model.score(data, quiet=True)).iloc[0]
    for has_build in (True, False):
        if not has_build:
            last_build._last = None
        if timed(partial(heartline.load_model(file).explain, data, highest.patient_id)).risk != highest.risk:
            sys.exit("The explanation's risk is not the list's.")
    Path(out).write_text(json.dumps(costs), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The model server on this machine, which answers only while the registry does not reject its model."""

import socket
import time
from collections.abc import Callable

from flask import Flask, abort, request_started

from heartline.common.errors import HeartlineError, InputError
from heartline.common.scratch import scratch_folder
from heartline.training.model import RiskModel
from heartline.training.scoring.serve import serve

AWS_CHECK_SECONDS = 30  # reading the registry there takes several calls, too slow for each request


def serve_here(model: RiskModel, port: int, refuse_rejected: Callable[[], None], is_on_aws: bool) -> None:
    """Serve on loopback until interrupted. While `refuse_rejected` raises, each request gets 503 and its message."""
    refuse_rejected()
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        raise InputError(f"Port {port} is in use, or not allowed. Choose another --port.") from None
    last_passed = time.monotonic()

    def check_registry(app: Flask) -> None:
        nonlocal last_passed
        if is_on_aws and time.monotonic() - last_passed < AWS_CHECK_SECONDS:
            return
        try:
            refuse_rejected()
        except HeartlineError as error:
            abort(503, str(error))
        last_passed = time.monotonic()

    with scratch_folder() as folder, request_started.connected_to(check_registry):
        model.save(folder)
        print(f"Serving on http://127.0.0.1:{port}/invocations. Ctrl-C stops it.", flush=True)
        serve(folder, "127.0.0.1", port)

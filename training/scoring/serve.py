"""The HTTP server that answers requests for risks, by SageMaker's contract for endpoints and batch transform."""

import json
import os
import signal
import sys
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import waitress
from flask import Flask, Response, abort, jsonify, request
from werkzeug.datastructures import MIMEAccept
from werkzeug.exceptions import HTTPException

from heartline.common.errors import InputError
from heartline.processing.study import migrated
from heartline.training.model import RiskModel, load_model
from heartline.training.scoring import payloads
from heartline.training.scoring.input_checks import FeatureRequests
from heartline.training.scoring.raw_records import RecordScorer, holds_records, is_bundle
from heartline.training.scoring.table_requests import TableRequests
from heartline.training.scoring.view_requests import ViewRequests

MAX_MEGABYTES = 6  # an endpoint's own limit, and batch transform's default
CSV, JSON, JSON_LINES = FORMATS = ("text/csv", "application/json", "application/jsonlines")
FHIR = "application/fhir+json"


def serve(model: Path, host: str, port: int) -> None:
    """Answer requests until SIGTERM."""
    megabytes = int(os.environ.get("SAGEMAKER_MAX_PAYLOAD_IN_MB", MAX_MEGABYTES))
    app = create_app(load_model(model), os.environ.get("SAGEMAKER_BATCH", "").lower() == "true", megabytes)
    # A container's first process ignores signals that it has no handler for.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    # Past its own limit, Waitress drops the connection. That limit is set higher, so that callers get our 413 instead.
    largest = max(101, megabytes + 1) * 2**20 if megabytes else sys.maxsize
    waitress.serve(app, host=host, port=port, max_request_body_size=largest)


def create_app(model: RiskModel, in_batch: bool = False, megabytes: int = MAX_MEGABYTES) -> Flask:
    """`megabytes` limits a request, and as in SageMaker 0 means no limit."""
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = megabytes * 2**20 or None
    app.json.sort_keys = False  # type: ignore[attr-defined]
    requests: FeatureRequests | TableRequests
    study = migrated(model.study)
    views = ViewRequests.of(model, study)
    views_of_rows = views if study.table else None
    if study.table:
        requests, answer_records = TableRequests(model, study), views.answer_table if views else _refuse_records
    else:
        records = RecordScorer(model, views)
        weakref.finalize(app, records.close)
        requests, answer_records = FeatureRequests(model), records.answer

    @app.route("/ping", methods=["GET", "POST"])
    def ping() -> str:
        return ""

    @app.get("/execution-parameters")
    def execution_parameters() -> Response:
        return jsonify(MaxConcurrentTransforms=1, BatchStrategy="MULTI_RECORD", MaxPayloadInMB=megabytes)

    @app.post("/invocations")
    def invocations() -> Response:
        sent = request.mimetype
        if sent not in (*FORMATS, FHIR):
            abort(415, f"Set Content-Type to one of {', '.join(FORMATS)}, {FHIR}.")
        accepted = MIMEAccept([(kind.partition(";")[0].strip(), rank) for kind, rank in request.accept_mimetypes])
        wanted = accepted.best_match([sent, *FORMATS]) if accepted else sent
        if wanted is None:
            abort(406, f"Set Accept to one of {', '.join(FORMATS)}.")
        try:
            text = request.get_data().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError("The body is not UTF-8 text.") from None
        body: Any = None if sent == CSV else payloads.parse_json(text, lines=sent == JSON_LINES)
        if sent == FHIR and not is_bundle(body):
            raise InputError("Send a FHIR Bundle that holds the Patient and all their records.")
        if holds_records(body) or (views and views.holds_tables(body)):
            if accepted and not accepted.best_match([JSON, FHIR]):
                abort(406, f"The answer to records is JSON. Set Accept to {JSON}.")
            return jsonify(answer_records(body, text))
        payload = (views_of_rows or requests).csv.read(text, in_batch) if sent == CSV else payloads.json_rows(body)
        risks = requests.risks(views_of_rows.as_rows(payload.rows) if views_of_rows else payload.rows)
        # Batch transform joins input to output line by line, so there a header needs a line too.
        return Response(_answer(risks, wanted, header=in_batch and payload.has_header), mimetype=wanted)

    @app.errorhandler(InputError)
    def bad_rows(error: InputError) -> tuple[Response, int]:
        return jsonify(error=str(error)), 400

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> tuple[Response, int]:
        too_large = f"The request is over the limit of {megabytes} MB. Send fewer rows or patients at a time."
        return jsonify(error=too_large if error.code == 413 else error.description), error.code or 500

    return app


def _refuse_records(body: dict[str, Any], text: str) -> dict[str, Any]:
    raise InputError("This model was trained on one table. Send rows with that table's columns.")


def _answer(risks: dict[str, np.ndarray], form: str, header: bool) -> str:
    """JSON has each risk's range too. CSV is one number on each line, which batch transform joins to the input."""
    rows = [dict(zip(risks, row, strict=True)) for row in np.column_stack(list(risks.values())).tolist()]
    if form == JSON:
        return json.dumps({"predictions": rows})
    if form == JSON_LINES:
        first, lines = json.dumps({"risk": None}), [json.dumps(row) for row in rows]
    else:
        first, lines = "risk", [repr(row["risk"]) for row in rows]
    return "".join(f"{line}\n" for line in ([first, *lines] if header else lines))

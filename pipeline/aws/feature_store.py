"""Putting a feature table's rows in SageMaker's Feature Store, keyed by patient and index date."""

import math
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
from botocore.exceptions import ClientError
from pyarrow import parquet

from heartline.common.errors import HeartlineError, InputError
from heartline.common.progress import doing
from heartline.pipeline.aws.stack import require_stack
from heartline.pipeline.storage.clients import client, error_code, plain_errors

POLL_SECONDS = 5.0
IDENTIFIER, EVENT_TIME = "patient_id", "index_date"
MAX_FEATURES, MAX_RECORD_BYTES, MAX_IDENTIFIER_BYTES = 2500, 350 * 1024, 2048
_NAME = re.compile(r"(?=.{1,64}\Z)[a-zA-Z0-9]([\w-]*[a-zA-Z0-9])?", re.ASCII)
_RESERVED = ("is_deleted", "write_time", "api_invocation_time")
_WRITERS = 10  # as many as a client has connections
Record = list[dict[str, str]]


def check_group_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InputError("A feature group's name has up to 64 letters and digits, with - or _ between them.")


@plain_errors()
def ingest(table: Path, group: str, *, stack: str | None = None) -> int:
    """Create or check the group, put in each row of a features.parquet, and give their number."""
    check_group_name(group)
    sagemaker, runtime = client("sagemaker"), client("sagemaker-featurestore-runtime", attempts=10)
    with parquet.ParquetFile(table) as rows:
        types = _feature_types(rows.schema_arrow)
        for batch in rows.iter_batches():  # check every row first, or one that is too large would leave half a table
            _records(batch)
        _check_group(_ready_group(sagemaker, group, types, stack), types)

        def put(record: Record) -> None:
            try:
                runtime.put_record(FeatureGroupName=group, Record=record)
            except ClientError as error:
                if error_code(error) != "ValidationError":
                    raise
                # Its message quotes the values.
                raise HeartlineError(f"The feature group {group} refused a row as not valid.") from None

        with ThreadPoolExecutor(_WRITERS) as writers:
            for number, batch in enumerate(rows.iter_batches(1000)):
                doing(f"Putting rows in {group}: {1000 * number:,} of {rows.metadata.num_rows:,}")
                list(writers.map(put, _records(batch)))
        return rows.metadata.num_rows


def _feature_types(schema: pa.Schema) -> dict[str, str]:
    if len(schema) > MAX_FEATURES:
        raise InputError(f"The table has {len(schema):,} columns, and a feature group takes {MAX_FEATURES:,}.")
    for name in schema.names:
        if not _NAME.fullmatch(name) or name.lower() in _RESERVED:
            raise InputError(f"Feature Store takes no feature called {name}. Rename it in the study.")

    def feature_type(kind: pa.DataType) -> str:
        if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
            return "Integral"
        return "Fractional" if pa.types.is_floating(kind) or pa.types.is_decimal(kind) else "String"

    return {field.name: feature_type(field.type) for field in schema}


def _records(batch: pa.RecordBatch) -> list[Record]:
    records = []
    for row in batch.to_pylist():
        # With a time of day, a patient's two rows of one day stay two records.
        row[EVENT_TIME] = row.get("index_time") or row[EVENT_TIME]
        values = {name: text for name, value in row.items() if (text := _text(value)) is not None}
        size = sum(len(name) + len(text.encode()) for name, text in values.items())
        if len(values[IDENTIFIER].encode()) > MAX_IDENTIFIER_BYTES or size > MAX_RECORD_BYTES:
            raise InputError("A row is past Feature Store's limits of 2 KB for a patient's id and 350 KB in all.")
        records.append([{"FeatureName": name, "ValueAsString": text} for name, text in values.items()])
    return records


def _text(value: Any) -> str | None:
    """None for what is missing: a record leaves such a feature out."""
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return None
    if isinstance(value, datetime) and value.microsecond:
        return f"{value:%Y-%m-%dT%H:%M:%S.%f}000Z"
    if isinstance(value, date):
        return f"{value:%Y-%m-%dT%H:%M:%S}Z"
    return str(int(value) if isinstance(value, bool) else value)


def _ready_group(sagemaker: Any, name: str, types: dict[str, str], stack: str | None) -> dict[str, Any]:
    """Create the group if need be, and wait until it takes rows."""
    creation_error = None  # matters only if the group is absent: a user may be allowed to fill one, but not to make one
    try:
        with plain_errors(), suppress(sagemaker.exceptions.ResourceInUse):
            _create_group(sagemaker, name, types, stack)
    except HeartlineError as error:
        creation_error = error
    try:
        group = sagemaker.describe_feature_group(FeatureGroupName=name)
    except ClientError as error:
        raise creation_error or error from None
    while group["FeatureGroupStatus"] == "Creating":
        time.sleep(POLL_SECONDS)
        group = sagemaker.describe_feature_group(FeatureGroupName=name)
    if group["FeatureGroupStatus"] != "Created":
        why = group.get("FailureReason", group["FeatureGroupStatus"]).rstrip(".")
        raise HeartlineError(f"The feature group {name} cannot take rows: {why}. Delete it, or name another.")
    return group


def _create_group(sagemaker: Any, name: str, types: dict[str, str], stack_name: str | None) -> None:
    stack = require_stack(stack_name)
    key = {"KmsKeyId": stack.require("KmsKeyArn")}
    sagemaker.create_feature_group(
        FeatureGroupName=name,
        RecordIdentifierFeatureName=IDENTIFIER,
        EventTimeFeatureName=EVENT_TIME,
        FeatureDefinitions=[{"FeatureName": feature, "FeatureType": kind} for feature, kind in types.items()],
        OnlineStoreConfig={"EnableOnlineStore": True, "SecurityConfig": key},
        OfflineStoreConfig={"S3StorageConfig": {"S3Uri": f"s3://{stack.require('BucketName')}/feature-store", **key}},
        RoleArn=stack.require("RoleArn"),
        Tags=stack.tag_list,
    )


def _check_group(group: dict[str, Any], types: dict[str, str]) -> None:
    theirs = {each["FeatureName"]: each["FeatureType"] for each in group["FeatureDefinitions"]}
    keys = group["RecordIdentifierFeatureName"], group["EventTimeFeatureName"]
    faults = [f"is not keyed by {IDENTIFIER} and {EVENT_TIME}"] if keys != (IDENTIFIER, EVENT_TIME) else []
    if not group.get("OfflineStoreConfig"):
        faults.append("has no offline store, so it would keep only each patient's latest row")
    for name, kind in types.items():
        if theirs.get(name) != kind and (kind, theirs.get(name)) != ("Integral", "Fractional"):
            faults.append(f"has no {kind} feature {name}")
    if faults:
        raise InputError(f"The feature group {group['FeatureGroupName']} {faults[0]}. Name a new group.")

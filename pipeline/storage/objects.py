"""Listing, reading and writing objects in S3."""

import json
import shutil
from datetime import datetime
from pathlib import Path
from typing import Any

from heartline.common.errors import InputError
from heartline.pipeline.storage.clients import pages
from heartline.processing.readers.names import TABLE_ENDING
from heartline.processing.sources import select_files
from heartline.processing.study import Study


def split_uri(uri: str) -> tuple[str, str]:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    if not bucket:
        raise InputError(f"{uri} names no bucket. Write it as s3://BUCKET/PREFIX.")
    return bucket, key


def as_prefix(uri: str) -> str:
    """End the address with a slash, so that `records` does not also match `records-old`."""
    return uri if uri.endswith("/") else uri + "/"


def list_objects(s3: Any, uri: str) -> dict[str, str]:
    """The ETag of each object under a prefix, by its name below that prefix."""
    bucket, prefix = split_uri(as_prefix(uri))
    found = pages(s3, "list_objects_v2", "Contents", Bucket=bucket, Prefix=prefix)
    return {item["Key"].removeprefix(prefix): item["ETag"] for item in found if not item["Key"].endswith("/")}


def table_object(s3: Any, uri: str) -> dict[str, str]:
    """The name and ETag of the object at this address, if that is one table's file and not a prefix."""
    if not TABLE_ENDING.search(uri):
        return {}
    bucket, key = split_uri(uri)
    first = s3.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1).get("Contents", [])
    return {key.rpartition("/")[2]: item["ETag"] for item in first if item["Key"] == key}


def data_address(s3: Any, uri: str) -> str:
    """DATA as a job's input, which SageMaker matches as a prefix of keys."""
    return uri if table_object(s3, uri) else as_prefix(uri)


def list_records(s3: Any, uri: str, study: Study | None = None) -> tuple[dict[str, str], list[str]]:
    """The ETags of the objects that a reader would open, by name, and the names of the other objects."""
    if table := table_object(s3, uri):
        return table, []
    found = list_objects(s3, uri)
    if not found:
        raise InputError(f"There is nothing under {as_prefix(uri)}. Name the prefix that holds the records.")
    records = {name: found[name] for name in select_files(sorted(found), study)}
    return records, [name for name in found if name not in records]


def download_file(s3: Any, uri: str, file: Path) -> datetime:
    """Gives the time at which the object was written."""
    # One plain GET: it cannot mix two versions of an object, and moto is slow at ranged ones.
    bucket, key = split_uri(uri)
    file.parent.mkdir(parents=True, exist_ok=True)
    found = s3.get_object(Bucket=bucket, Key=key)
    with file.open("wb") as target:
        shutil.copyfileobj(found["Body"], target, 2**20)
    return found["LastModified"]


def read(s3: Any, uri: str) -> bytes | None:
    """None once the object is gone: SageMaker's history outlasts what users clear from the bucket."""
    bucket, key = split_uri(uri)
    try:
        return s3.get_object(Bucket=bucket, Key=key)["Body"].read()
    except (s3.exceptions.NoSuchKey, s3.exceptions.NoSuchBucket):
        return None


def read_json(s3: Any, uri: str) -> dict[str, Any] | None:
    return json.loads(content) if (content := read(s3, uri)) else None


def download(s3: Any, uri: str, folder: Path, names: list[str] | None = None) -> None:
    """Copy a prefix, or the named objects below it, into a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in list_objects(s3, uri) if names is None else names:
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"An object under {uri} has a name that leads out of its folder. Rename it.")
        download_file(s3, as_prefix(uri) + name, folder / name)


def upload(s3: Any, folder: Path, uri: str, kms_key: str | None = None) -> None:
    bucket, prefix = split_uri(as_prefix(uri))
    for file in sorted(path for path in folder.rglob("*") if path.is_file()):
        s3.upload_file(str(file), bucket, prefix + file.relative_to(folder).as_posix(), ExtraArgs=_encryption(kms_key))


def put(s3: Any, content: bytes, uri: str, kms_key: str | None = None) -> None:
    bucket, key = split_uri(uri)
    s3.put_object(Bucket=bucket, Key=key, Body=content, **_encryption(kms_key))


def _encryption(kms_key: str | None) -> dict[str, str]:
    return {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": kms_key} if kms_key else {}

"""Clients that use the user's own credentials, and AWS's failures as one line that says what to do."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from botocore import exceptions
from botocore.config import Config

from heartline.common.errors import HeartlineError, InputError

_SIGN_IN = "Run 'aws sso login' or 'aws configure', or set AWS_PROFILE."
_DENIED = {"AccessDenied", "AccessDeniedException", "403"}
_STALE = {"ExpiredToken", "ExpiredTokenException", "InvalidClientTokenId", "InvalidAccessKeyId", "InvalidToken"}
_STALE |= {"UnrecognizedClientException", "SignatureDoesNotMatch", "InvalidSignatureException"}
_THROTTLED = {"Throttling", "ThrottlingException", "SlowDown"}
_NO_CREDENTIALS = (
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.CredentialRetrievalError,
    exceptions.ProfileNotFound,
    exceptions.SSOError,
    exceptions.TokenRetrievalError,
)


class Unavailable(HeartlineError):
    """AWS did not answer, or asked us to slow down: the same call may work later."""


class Denied(HeartlineError):
    """The user's permissions do not allow the call."""


def client(service: str, attempts: int = 5) -> Any:
    return boto3.Session().client(service, config=Config(retries={"mode": "standard", "total_max_attempts": attempts}))


def pages(aws: Any, operation: str, key: str, **request: Any) -> Iterator[Any]:
    """Every item under `key` in a paged reply. A page is asked for only when its items are."""
    for page in aws.get_paginator(operation).paginate(**request):
        yield from page.get(key, [])


def error_code(error: exceptions.ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (exceptions.ClientError, exceptions.BotoCoreError) as error:
        raise _explain(error) from None
    except Boto3Error as error:  # a managed transfer wraps the call's own error
        raise _explain(error.__context__ or error) from None


def _explain(error: BaseException) -> HeartlineError:
    if isinstance(error, _NO_CREDENTIALS):
        return InputError(f"No usable AWS credentials were found. {_SIGN_IN}")
    if isinstance(error, exceptions.NoRegionError):
        return InputError("No AWS region is set. Set AWS_DEFAULT_REGION, or give your profile a region.")
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
        return Unavailable("AWS could not be reached. Check the network and any proxy, and try again.")
    if not isinstance(error, exceptions.ClientError):
        return HeartlineError(f"A call to AWS failed: {' '.join(str(error).split())}")

    call, code = error.operation_name, error_code(error)
    message = " ".join(error.response.get("Error", {}).get("Message", code).split()).rstrip(".")
    if code in _STALE:
        return InputError(f"Your AWS credentials have expired or are not valid. {_SIGN_IN}")
    if code in _DENIED:
        policy = "deploy" if re.search(r"Endpoint|FeatureGroup|PutRecord|Model\Z", call) else "launch"
        return Denied(f"AWS denied {call} ({message}). Ask your administrator for the stack's {policy} policy.")
    if code == "NoSuchBucket":
        name = error.response["Error"].get("BucketName", "")
        return InputError(f"There is no S3 bucket {name or 'of that name'}. Check the spelling.")
    if code == "NoSuchKey":
        key = error.response["Error"].get("Key", "of that name")
        return InputError(f"There is no S3 object {key}. Check its address.")
    if code in _THROTTLED or error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500:
        return Unavailable(f"AWS could not take {call} just now ({message}). Try again in a minute.")
    return HeartlineError(f"AWS refused {call}: {message}.")

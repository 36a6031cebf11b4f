"""The failures that a user sees as one message, without a traceback."""


class HeartlineError(Exception):
    """The work failed. The message names the cause and what to do, and quotes no personal details.

    >>> issubclass(heartline.InputError, heartline.HeartlineError)
    True
    """

    exit_status = 1


class InputError(HeartlineError):
    """Wrong usage or unusable input.

    >>> try:
    ...     heartline.load_study({"horizon_years": 0})
    ... except heartline.InputError as error:
    ...     print(error.exit_status)
    2
    """

    exit_status = 2

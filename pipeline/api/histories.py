"""Choosing between the runs and models on this machine and those on AWS."""

from heartline.pipeline.api.options import check_options
from heartline.pipeline.local.history import LocalHistory
from heartline.pipeline.runs.history import History


def open_history(aws: bool = False, stack: str | None = None) -> History:
    check_options({"--stack needs --aws. Add --aws, or leave it out.": stack and not aws})
    if not aws:
        return LocalHistory()
    from heartline.pipeline.aws.history import AwsHistory  # boto3 is slow to import

    return AwsHistory.open(stack)

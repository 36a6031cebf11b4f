"""Arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Engine(StrEnum):
    duckdb = "duckdb"
    spark = "spark"


class SampleMethod(StrEnum):
    random = "random"
    first = "first"
    stratified = "stratified"


DataArgument = Annotated[
    str,
    typer.Argument(metavar="DATA", help="A folder of records, one table's file, an s3:// prefix or a database's URL."),
]
AwsOption = Annotated[bool, typer.Option("--aws", help="On AWS, not on this machine.")]
StackOption = Annotated[str | None, typer.Option(metavar="NAME", help="With --aws: the stack. Default: heartline.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
StudyOption = Annotated[
    Path | None, typer.Option("--study", metavar="FILE", help="A study file. 'heartline study' prints the default one.")
]
EngineOption = Annotated[Engine, typer.Option("--engine", help="What builds the features.")]
SampleOption = Annotated[
    int | None, typer.Option("--sample", metavar="N", min=1, help="Use only N patients, with all their records.")
]
SampleMethodOption = Annotated[
    SampleMethod,
    typer.Option("--sample-by", help="How to pick them. 'stratified' keeps the share who ever have the outcome."),
]

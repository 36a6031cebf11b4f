"""External validation: testing a trained model on other records than those it was trained on."""

from datetime import date
from pathlib import Path

import pandas as pd

from heartline.common.scratch import scratch_folder
from heartline.pipeline.api.arguments import Data, Location, as_trained, local_folder
from heartline.pipeline.api.evaluations import Evaluation
from heartline.pipeline.runs.results import publish_evaluation
from heartline.processing.sources import fingerprint, source_files
from heartline.processing.step import process
from heartline.processing.study import Study
from heartline.training.evaluation.evaluate import validate
from heartline.training.model import RiskModel


def validate_on(
    model: RiskModel, data: Data, study: Study, first: date | None, last: date | None, out: Location | None
) -> Evaluation:
    """Test the model on the rows whose index dates lie from `first` to `last`, and copy the report to `out`."""
    with local_folder(data, study) as records, scratch_folder() as work:
        features, results = work / "features", work / "results"
        quality = process(records, features, study, for_training=False, **as_trained(model))
        details = validate(
            model, features, results, data_fingerprint=fingerprint(records, study), first=first, last=last
        )
        if out:
            publish_evaluation(results, Path(out), source_files(records, study))
        return Evaluation(details, quality, pd.read_parquet(results / "predictions.parquet"))

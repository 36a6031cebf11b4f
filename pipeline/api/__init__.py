"""What `import heartline` offers: whatever a command does, from Python."""

from heartline.pipeline.api.cohorts import cohort_template, load_cohort, map_cohort, render_cohort, start_mapping
from heartline.pipeline.api.models import Model, Scores, cross_validate, fit, list_models, load_model, undeploy
from heartline.pipeline.api.results import Analysis, Evaluation
from heartline.pipeline.api.runs import (
    Run,
    compare_runs,
    definition,
    list_runs,
    open_run,
    overlay_runs,
    prune_runs,
    run,
    run_scoring,
)
from heartline.pipeline.api.tables import analyze, codes, features, load_study, study_text, with_codes, write_features
from heartline.pipeline.runs.training_request import SAMPLE_DATA
from heartline.processing.columns import input_columns
from heartline.processing.errors import HeartlineError, InputError
from heartline.processing.study import Study

__all__ = [
    "SAMPLE_DATA",
    "Analysis",
    "Evaluation",
    "HeartlineError",
    "InputError",
    "Model",
    "Run",
    "Scores",
    "Study",
    "analyze",
    "codes",
    "cohort_template",
    "compare_runs",
    "cross_validate",
    "definition",
    "features",
    "fit",
    "input_columns",
    "list_models",
    "list_runs",
    "load_cohort",
    "load_model",
    "load_study",
    "map_cohort",
    "open_run",
    "overlay_runs",
    "prune_runs",
    "render_cohort",
    "run",
    "run_scoring",
    "start_mapping",
    "study_text",
    "undeploy",
    "with_codes",
    "write_features",
]

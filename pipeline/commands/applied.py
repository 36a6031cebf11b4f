"""The study that a command applies with a trained model."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from heartline.processing.study import Study
    from heartline.training.model import RiskModel


def applied_study(model: "RiskModel", own_study: Path | None, data_end: datetime | None) -> "Study":
    """Says what the model predicts, and which of the user's settings cannot change that."""
    from heartline.pipeline.commands.screens import print_labelled
    from heartline.pipeline.runs.history import flat
    from heartline.processing.study import load_study, stored_study

    applied = stored_study(model.study, own_study, data_end.date() if data_end else None)
    print(f"Model: risk of {applied.outcome.name} within {applied.horizon}")
    own, default, used = (flat(each.model_dump(mode="json")) for each in (load_study(own_study), load_study(), applied))
    changed = [key for key, value in own.items() if value not in (default.get(key), used.get(key))]
    if unused := {".".join(key.split(".")[:2]) for key in changed if not key.endswith(("local_codes", "steps"))}:
        print_labelled(
            "Note: ", f"These keys of {own_study} do not apply to a trained model: {', '.join(sorted(unused))}."
        )
    return applied

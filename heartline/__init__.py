"""Risk models from longitudinal patient records. See docs/api.md.

For example:

    import heartline

    run = heartline.run("records/", study={"horizon_years": 3})
    scores = heartline.load_model(run.model).score("records/")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from heartline.pipeline.api.public import *  # noqa: F403

_PACKAGES = ("pipeline", "processing", "training", "cohort", "common")


def __getattr__(name: str) -> Any:
    # The API loads on first use, so that a command or a job imports only the libraries that it needs.
    if name == "__all__" or not (name.startswith("_") or name in _PACKAGES):
        api = import_module("heartline.pipeline.api.public")
        if name in ("__all__", *api.__all__):
            return getattr(api, name)
    raise AttributeError(f"module 'heartline' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __getattr__("__all__")

"""The cohort store that the commands and the Python API use."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from heartline.cohort.store.database import Store


def open_store(address: str | None) -> "Store":
    """The store at this address, or by default the one in the local state."""
    from heartline.cohort.store.database import Store
    from heartline.pipeline.runs.state import state_folder

    return Store(address or str(state_folder("cohort") / "store.db"))

"""The rule that keeps single patients out of reports: no figure describes fewer than ten of them."""

MIN_PATIENTS = 10


def is_small(patients: int) -> bool:
    return 0 < patients < MIN_PATIENTS


def blurred(patients: int) -> int | None:
    """A count to the nearest ten, so that no small one is the difference of two others. None if it is small itself."""
    return None if is_small(patients) else (patients + MIN_PATIENTS // 2) // MIN_PATIENTS * MIN_PATIENTS

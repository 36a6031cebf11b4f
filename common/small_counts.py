"""The small-cell rule that protects patients' privacy: no reported figure describes fewer than ten of them."""

MIN_PATIENTS = 10


def is_small(patients: int) -> bool:
    return 0 < patients < MIN_PATIENTS


def blurred(patients: int) -> int | None:
    """A count rounded to ten, so that subtracting two counts cannot reveal a small one. None if it is small itself."""
    return None if is_small(patients) else (patients + MIN_PATIENTS // 2) // MIN_PATIENTS * MIN_PATIENTS

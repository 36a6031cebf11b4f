"""The list of heavy checks stays true."""

from tests.conftest import HEAVY, ROOT


def test_each_listed_test_exists():
    """Otherwise a renamed one would come back into `make test` unnoticed."""
    listed = [(file, name) for file, tests in HEAVY.items() for name in tests]
    assert [(file, name) for file, name in listed if f"def {name}(" not in (ROOT / file).read_text()] == []

"""Refusing FHIR that says of itself that it is not whole, since a record that was not sent would pass for none.

It can say so in a search's links and `total`, an entry's status, an OperationOutcome, the tag SUBSETTED, or a bulk
export's manifest. Messages quote nothing of these, since a link or a server's words may name a patient.
"""

from collections.abc import Collection, Mapping
from typing import Any

from heartline.common.errors import InputError
from heartline.processing.engine.counts import Counts
from heartline.processing.readers.fhir_elements import Json, has_tag, objects_at, text_at
from heartline.processing.readers.fhir_manifests import DELETIONS, MESSAGES, Manifests
from heartline.processing.readers.fhir_pages import Page, as_page, missing_page

SUPPRESSED = "suppressed"  # the type of issue by which a server withholds records on purpose, and so every time
# The types of issue that mean lost results, even in a mere warning.
_CUT_SHORT = ("incomplete", "too-costly", "timeout", "throttled", "transient", "exception", "lock-error", "no-store")


class Completeness:
    """Is shown every document of an export, and refuses it as soon as something is known to be missing."""

    def __init__(self, kinds: Collection[str], paths: Mapping[str, str]) -> None:
        """`paths` has each file's path within the export, by its label."""
        self._kinds = set(kinds)  # the types of resource that are read. Others may well be missing
        self._pages: list[Page] = []
        self._manifests = Manifests(kinds, paths)
        self._counts = Counts()

    def add(self, content: Any, label: str) -> None:
        """Look through one line or file, which messages call `label`."""
        if isinstance(content, list):
            for each in content:
                self.add(each, label)
        elif kind := text_at(content, "resourceType"):
            self._manifests.count(kind, content, label)
            if (kind in self._kinds or kind == "Bundle") and has_tag(content, "SUBSETTED"):
                raise InputError(
                    f"{label} has a resource that is tagged SUBSETTED, so some of its elements were left out. Fetch it "
                    "without `_summary` or `_elements`."
                )
            if kind == "Bundle":
                self._add_bundle(content, label)
            elif kind == MESSAGES:
                self._add_issues(content, label)
        elif isinstance(content, dict) and "transactionTime" in content and "output" in content:
            self._manifests.add(content, label)

    def checked(self) -> Counts:
        """Check what only all the documents together show. Gives the counts of the server's lesser warnings."""
        if fault := missing_page(self._pages):
            raise InputError(fault)
        self._manifests.check()
        return self._counts

    def _add_bundle(self, bundle: Json, label: str) -> None:
        if (page := as_page(bundle, label)) and page.searched_kind in (None, *self._kinds):
            self._pages.append(page)
        for number, entry in enumerate(objects_at(bundle, "entry"), 1):
            if text_at(entry, "request", "method").upper() == "DELETE":
                self._manifests.count(DELETIONS, entry, label)
                continue
            if text_at(entry, "response", "status").strip().startswith(("4", "5")):
                raise InputError(
                    f"{label} has an entry that failed, by its `response.status` (entry {number}), so its records are "
                    "missing. Fetch them again."
                )
            for response in objects_at(entry, "response"):
                self._add_issues(response.get("outcome"), label)
            self.add(entry.get("resource"), label)

    def _add_issues(self, outcome: Any, label: str) -> None:
        for issue in objects_at(outcome, "issue"):
            if issue.get("severity") in ("error", "fatal") or issue.get("code") in _CUT_SHORT:
                raise InputError(
                    f"{label} has an OperationOutcome in which the server reports an error or an incomplete answer, so "
                    "records may be missing. Read it, and fetch them again. If none is missing, remove it."
                )
            if issue.get("code") == SUPPRESSED:
                self._counts.add(SUPPRESSED)

"""Putting the pages of FHIR searches together, to find one that is missing.

A page names itself, the next page and the one before in its links, and `total` counts the matches of all the pages.
Servers may leave out any of these, so pages that no link joins are joined by what they hold.
"""

import re
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from heartline.processing.readers import fhir_elements as fhir
from heartline.processing.readers.fhir_elements import Entry, Json, objects_at, text_at

_ADVICE = "Fetch every page. If you join pages into one bundle, remove their `next` and `previous` links."
# FHIR leaves the parameters of paging to each server, so they are known only by their usual words.
_PAGING = r"(?i)page|offset|skip|cursor|token|session|continu|^ct$"


class Question(NamedTuple):
    """What a search's address asks for."""

    kind: str  # a type of resource, or an operation such as $everything
    criteria: frozenset[tuple[str, str]]
    is_paged: bool  # if so, the server wrote the address, and may have left criteria out

    @property
    def is_of_one_patient(self) -> bool:
        return any(re.match("patient|subject|_id", name) for name, _ in self.criteria)

    def differs_from(self, other: "Question") -> bool:
        if self.is_paged or other.is_paged:
            return self.kind != other.kind or not (self.criteria <= other.criteria or other.criteria <= self.criteria)
        return self != other


@dataclass(eq=False)
class Page:
    label: str  # of its file
    own: str  # this link and the next two are as `_address` gives them, or "" if the page lacks them
    next: str
    previous: str
    total: int  # 0 if it gives none
    question: Question | None  # None if its links do not show it
    is_numbered_later: bool  # its own address says that it is not the first
    matches: array = field(default_factory=lambda: array("q"))  # a hash of each
    kinds: set[str] = field(default_factory=set)
    patients: set[str] = field(default_factory=set)

    @property
    def searched_kind(self) -> str | None:
        """The type of resource that the search was for, if its address and its matches agree on one."""
        named = (self.own or self.next).partition("?")[0].rpartition("/")[2]
        return named if self.kinds == {named} else None


def as_page(bundle: Json, label: str) -> Page | None:
    """None for a bundle that is no answer to a search."""
    urls = {text_at(each, "relation"): text_at(each, "url") for each in objects_at(bundle, "link")}
    own, following, previous = urls.get("self", ""), urls.get("next", ""), urls.get("previous", urls.get("prev", ""))
    written = text_at(bundle, "total")
    total = int(written) if written.isdecimal() and len(written) < 19 else 0
    question = _question(own) or _question(following)
    page = Page(label, _address(own), _address(following), _address(previous), total, question, _is_numbered_later(own))
    if not (page.next or page.previous or total or bundle.get("type") in ("searchset", "history")):
        return None
    for place, listed in enumerate(objects_at(bundle, "entry")):
        resource = listed.get("resource")
        entry = Entry(text_at(listed, "fullUrl"), resource if isinstance(resource, dict) else {})
        # `total` counts neither what a search was asked to include, nor the server's messages.
        if text_at(listed, "search", "mode") in ("include", "outcome") or entry.kind == "OperationOutcome":
            continue
        name = (entry.kind, entry.id, text_at(resource, "meta", "versionId"))
        page.matches.append(hash(name if entry.id and bundle.get("type") != "history" else (id(page), place)))
        page.kinds.add(entry.kind)
        named = text_at(resource, "subject", "reference") or text_at(resource, "patient", "reference")
        if patient := entry.id if entry.kind == "Patient" else fhir.target({"reference": named}, "Patient", {}):
            page.patients.add(patient)
    return page


def _parts(url: str) -> tuple[str, list[tuple[str, str]]]:
    """A link's path and parameters. Its host, and its parameters' order, may differ between two mentions of a page."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return url, []
    return parts.path.strip("/"), sorted(
        pair for pair in parse_qsl(parts.query) if pair[0] not in ("_format", "_pretty")
    )


def _address(url: str) -> str:
    path, asked = _parts(url)
    return url and f"{path}?{asked}"


def _question(url: str) -> Question | None:
    path, asked = _parts(url)
    if not (found := re.search(r"(?:^|/)(?:Patient/([^/]+)/)?([A-Z][a-z][A-Za-z]+|\$[\w-]+)(?:/_search)?$", path)):
        return None
    criteria = {pair for pair in asked if not re.search(_PAGING, pair[0]) and pair[0] != "_count"}
    criteria |= {("patient", found[1])} if found[1] else set()
    return Question(found[2], frozenset(criteria), any(re.search(_PAGING, name) for name, _ in asked))


def _is_numbered_later(url: str) -> bool:
    """Servers count pages from 0 or from 1, so only page 2 is surely not the first."""
    numbers = [(name.lower(), int(value)) for name, value in _parts(url)[1] if re.fullmatch("[0-9]{1,18}", value)]
    return any(
        (name.endswith("page") and "per" not in name and number > 1)
        or (name.endswith(("offset", "skip")) and number > 0)
        for name, number in numbers
    )


class _Search:
    """Pages that are of one search."""

    def __init__(self, pages: list[Page]) -> None:
        self.pages: list[Page] = []
        self.total = 0  # stays so if no page gives one
        self.matches: set[int] = set()
        self.kinds: set[str] = set()
        self.patients: set[str] = set()
        self.question: Question | None = None
        self.extend(pages)

    def extend(self, pages: list[Page]) -> None:
        self.pages += pages
        self.total = max(self.total, *(page.total for page in pages))
        for page in pages:
            self.matches.update(page.matches)
            self.kinds |= page.kinds
            self.patients |= page.patients
            self.question = self.question or page.question

    @property
    def goes_on(self) -> bool:
        """Where pages have `next` links, the one without is the last."""
        return bool(self.pages[-1].next) or (not self.pages[0].next and len(self.matches) < self.total)

    def is_unlike(self, other: "_Search") -> bool:
        """Whether they ask different things, or else have found different types or different single patients."""
        if self.question and other.question and self.question.differs_from(other.question):
            return True
        question = self.question or other.question
        is_of_all_types = question and question.kind.startswith("$")
        if not is_of_all_types and len(self.kinds) == len(other.kinds) == 1 and self.kinds != other.kinds:
            return True
        # A search of many patients may have pages of one each, but then its address must show that it is one.
        is_of_many = question and not question.is_of_one_patient and (question.criteria or not question.is_paged)
        return not is_of_many and len(self.patients) == len(other.patients) == 1 and self.patients != other.patients

    def could_go_on_with(self, other: "_Search") -> bool:
        last, first = self.pages[-1], other.pages[0]
        has_room = len(self.matches) + len(other.matches) <= self.total
        is_of_the_same = len(self.patients) > 1 or self.patients <= first.patients or not first.patients
        if self.is_unlike(other) or not (has_room or is_of_the_same):
            return False
        if other.total:
            return self.total == other.total
        # With no total to check by, a page that names itself must be the very one that was linked to.
        if first.own or (first.previous and first.previous == last.next):
            return False
        if not first.kinds:  # some servers end a search with an empty page
            return bool(first.previous)
        return len(last.kinds | self.pages[0].kinds) > 1 or last.kinds <= first.kinds

    def likeliest_next(self, others: Iterable["_Search"]) -> "_Search | None":
        """Of the same patient if there is one, and a last page only once there is no other."""
        patients = self.pages[0].patients

        def unlikeness(other: _Search) -> tuple[bool, bool]:
            return len(patients) == 1 and other.pages[0].patients != patients, not other.pages[-1].next

        return min(filter(self.could_go_on_with, others), key=unlikeness, default=None)

    def fault(self) -> str | None:
        first, last, found = self.pages[0], self.pages[-1], len(self.matches)
        is_counted = len(self.pages) > 1 and found == self.total > max(len(page.matches) for page in self.pages)
        if last.next and not is_counted:
            return f"{last.label} has one page of several, and its `next` page is missing. {_ADVICE}"
        if found < self.total:
            return f"{first.label} has a search whose `total` is {self.total:,}, but only {found:,} came. {_ADVICE}"
        if not is_counted and all(page.previous for page in self.pages):
            return f"{first.label} has one page of several, and its `previous` page is missing. {_ADVICE}"
        return None


def missing_page(pages: list[Page]) -> str | None:
    """Words for the first search that lacks a page, if one does."""
    searches = list(map(_Search, _linked(pages)))
    starts = [each for each in searches if not each.pages[0].is_numbered_later]
    for later in searches:
        if later.pages[0].is_numbered_later and later.matches and all(each.is_unlike(later) for each in starts):
            return f"{later.pages[0].label} has a later page of a search, whose first page is missing. {_ADVICE}"
    # Those that lack a page, and those that could be another's last.
    loose = [each for each in searches if each.fault() or not (each.total or each.pages[0].own)]
    loose.sort(key=lambda each: (bool(each.pages[0].previous), not each.goes_on, not each.total))
    waiting = dict.fromkeys(loose)
    for search in loose:
        if search in waiting:
            del waiting[search]
            while search.goes_on and search.fault() and (following := search.likeliest_next(waiting)):
                del waiting[following]
                search.extend(following.pages)
            if fault := search.fault():
                return fault
    return None


def _linked(pages: list[Page]) -> Iterator[list[Page]]:
    """Each run of pages that their links join."""
    by_own = {page.own: page for page in pages if page.own}
    by_previous = {page.previous: page for page in pages if page.previous}
    after = {page: by_own.get(page.next) or by_previous.get(page.own) for page in pages if page.next}
    # A page may have been saved twice, so the later pages are known by their links.
    later = {(each.own, each.previous) for page, each in after.items() if each and each is not page}
    for page in pages:
        if (page.own, page.previous) not in later:
            run = {page: None}
            while (following := after.get(page)) and following not in run:
                run[page := following] = None
            yield list(run)

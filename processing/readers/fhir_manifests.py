"""Holding a bulk export's files against its manifest.

Clients rename the files that they download, so these are known by their folder, and by the resources that they hold.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from heartline.common.errors import InputError
from heartline.processing.readers.fhir_elements import Json, objects_at, text_at

MESSAGES, DELETIONS = "OperationOutcome", "deletion"
_KINDS_BY_KEY = {"output": "", "deleted": DELETIONS, "error": MESSAGES, "outcome": MESSAGES}
Export = list[tuple[str, Json]]  # the pages of one manifest, each with its file's label


@dataclass
class _Held:
    """One file's resources of one type."""

    resources: int = 0
    digest: int = 0  # of their ids, so that a file which was saved twice counts once


class Manifests:
    def __init__(self, kinds: Collection[str], paths: Mapping[str, str]) -> None:
        self._kinds, self._paths = set(kinds), paths
        self._exports: dict[str, Export] = defaultdict(list)  # by their time
        self._held: dict[tuple[str, str], _Held] = defaultdict(_Held)  # by label and type

    def add(self, manifest: Json, label: str) -> None:
        self._exports[text_at(manifest, "transactionTime")].append((label, manifest))

    def count(self, kind: str, resource: Json, label: str) -> None:
        held, id = self._held[label, kind], text_at(resource, "id")
        held.resources += 1
        is_named = id and kind != MESSAGES  # a server may give all its messages one id
        held.digest += hash((id, text_at(resource, "meta", "versionId")) if is_named else label)

    def check(self) -> None:
        """Refuse an export that lacks something which its manifest lists."""
        if not self._exports:
            return
        in_use = {folder for label, _ in self._held for folder in self._folders(label)}
        by_folder: dict[PurePosixPath, list[Export]] = defaultdict(list)
        for export in self._exports.values():
            if all(any(link.get("relation") == "next" for link in objects_at(page, "link")) for _, page in export):
                raise InputError(f"{export[0][0]} is one page of a bulk export's manifest. Follow its `next` link.")
            # An export's folder is the nearest that holds all of its manifest, and any resources.
            around = in_use.intersection(*(self._folders(label) for label, _ in export))
            by_folder[max(around, key=lambda each: len(each.parts), default=PurePosixPath())].append(export)
        files: dict[tuple[PurePosixPath | None, str], Counter[tuple[int, int]]] = defaultdict(Counter)
        for (label, kind), held in self._held.items():
            nearest = next((each for each in self._folders(label) if each in by_folder), None)
            files[nearest, kind][held.resources, held.digest] += 1
        for folder, exports in by_folder.items():
            for kind, listed in self._listed(exports).items():
                # Two exports in one folder may each have the very same file.
                sizes = [
                    size for (size, _), copies in files[folder, kind].items() for _ in range(min(copies, len(exports)))
                ]
                self._compare(kind, listed.values(), sizes)

    def _folders(self, label: str) -> list[PurePosixPath]:
        """Those that a file is in, from the innermost."""
        return list(PurePosixPath(self._paths[label]).parents)

    def _listed(self, exports: list[Export]) -> dict[str, dict[tuple[int, str], tuple[str, str]]]:
        """For each type, each listed file's manifest and count. Two exports may use the same addresses."""
        listed: dict[str, dict[tuple[int, str], tuple[str, str]]] = defaultdict(dict)
        for number, export in enumerate(exports):
            for label, page in export:
                for key, kind in _KINDS_BY_KEY.items():
                    for file in objects_at(page, key):
                        if kind or text_at(file, "type") in self._kinds:
                            listed[kind or file["type"]][number, text_at(file, "url")] = label, text_at(file, "count")
        return listed

    def _compare(self, kind: str, listed: Collection[tuple[str, str]], sizes: list[int]) -> None:
        labels, counts = zip(*listed, strict=True)
        if all(count.isdecimal() and len(count) < 19 for count in counts):
            what, wanted, found = "resources", sum(map(int, counts)), sum(sizes)
        else:
            what, wanted, found = "files", len(listed), len(sizes)
        if found < wanted:
            about = "errors" if kind == MESSAGES else f"the type {kind}" if kind in self._kinds else "deletions"
            raise InputError(
                f"{labels[0]} is a bulk export's manifest. Of the {what} that it lists for {about} ({wanted:,}), "
                f"only {found:,} are in its folder, not counting copies. Download every file again. If you left some "
                "out or joined them on purpose, remove the manifest."
            )

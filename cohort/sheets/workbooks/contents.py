"""What the reader of each workbook format gives, and the XML that most of them read."""

import posixpath
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from zipfile import ZipFile

Cell = tuple[int, int, str]  # row and column, from 0, and the text
Area = tuple[int, int, int, int]  # top, left, bottom and right, each included


class Contents(NamedTuple):
    name: str
    cells: Iterable[Cell]
    merged: list[Area]  # whole once the cells have been read


class Locked(Exception):
    pass


class TooLarge(Exception):
    pass


def worksheet_paths(archive: ZipFile, links: str) -> dict[str, str]:
    """By the id of their link. Charts and macros can be tabs too, and are left out."""
    return {
        link.attrib["Id"]: posixpath.normpath(posixpath.join("/xl", link.attrib["Target"]))[1:]
        for link in ElementTree.fromstring(archive.read(links))
        if link.attrib["Type"].endswith("/worksheet")
    }


def streamed(archive: ZipFile, path: str, *tags: str) -> Iterator[Element]:
    """Each element with one of these local names, emptied once it has been seen, so that memory stays small."""
    endings = tuple(f"}}{tag}" for tag in tags)
    wanted: dict[str, bool] = {}
    with archive.open(path) as stream:
        for _, element in ElementTree.iterparse(stream):
            if (is_wanted := wanted.get(element.tag)) is None:
                is_wanted = wanted[element.tag] = element.tag.endswith(endings)
            if is_wanted:
                yield element
                element.clear()


def children(archive: ZipFile, path: str, parent: str | None = None) -> Iterator[Element]:
    """The root's children, with those of its child `parent` in that one's place.

    Like `streamed`, but several times faster, as the parser reports nothing and we take what it has finished.
    """
    builder = ElementTree.TreeBuilder()
    document = builder.start("document", {})
    parser = ElementTree.XMLParser(target=builder)
    with archive.open(path) as stream:
        while chunk := stream.read(2**16):
            parser.feed(chunk)
            for holder in document.findall(f"*/{{*}}{parent}" if parent else "*"):
                yield from holder[:-1]
                del holder[:-1]
    parser.close()
    for child in document[0]:
        yield from child if child.tag.endswith(f"}}{parent}") else [child]

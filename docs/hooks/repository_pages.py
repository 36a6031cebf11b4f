"""An MkDocs hook that makes a page of each file or folder outside docs/ that the manual links to.

A link such as `../examples/studies` then works both in the repository and on the site. A link to nothing is left as it
is, so that MkDocs reports it.
"""

import json
import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

FOLDER = "repository"
# A block of code is matched too, so that what looks like a link in it can be passed over.
CODE_OR_LINK = re.compile(r"^(`{3,}).*?^\1|\]\((?P<target>[\w./-]+)(?P<anchor>#[^)\s]*)?\)", re.MULTILINE | re.DOTALL)


def on_files(files: Files, config: MkDocsConfig) -> None:
    docs = Path(config.docs_dir).resolve()

    def address(path: Path) -> str:
        if path.is_relative_to(docs):
            return path.relative_to(docs).as_posix()
        name = path.relative_to(docs.parent).as_posix().removesuffix(".md")
        # MkDocs leaves out whatever has a name that starts with a dot.
        return f"{FOLDER}/{name}.md".replace("/.", "/dot-")

    def with_site_links(markdown: str, source: Path) -> str:
        def follow(link: re.Match[str]) -> str:
            folder = source if source.is_dir() else source.parent
            target = (folder / (link["target"] or "")).resolve()
            if not (link["target"] and target.exists() and target.is_relative_to(docs.parent)):
                return link[0]
            if not target.is_relative_to(docs) and not files.get_file_from_path(address(target)):
                # It is listed before its own links are followed, since they may lead back to it.
                page = File.generated(config, address(target), content="")
                files.append(page)
                page.content_string = with_site_links(as_markdown(target), target)
            return f"]({os.path.relpath(address(target), Path(address(source)).parent)}{link['anchor'] or ''})"

        return CODE_OR_LINK.sub(follow, markdown)

    for page in files.documentation_pages():
        page.content_string = with_site_links(page.content_string, docs / page.src_uri)


def as_markdown(path: Path) -> str:
    if path.is_dir():
        names = sorted(each.name for each in path.iterdir() if not each.name.startswith((".", "__")))
        return f"# {path.name}/\n\n" + "".join(f"- [{name}]({name})\n" for name in names)
    try:
        text = path.read_text("utf-8")
    except UnicodeDecodeError:
        return f"# {path.name}\n\nThis file is not text. Open it in the repository."
    if path.suffix == ".md":
        return text
    if path.suffix == ".ipynb":
        cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"]]
        return "\n\n".join(fenced(source, "python") if kind == "code" else source for kind, source in cells)
    return f"# {path.name}\n\n{fenced(text, path.suffix.removeprefix('.'))}"


def fenced(code: str, language: str) -> str:
    return f"````{language}\n{code.rstrip()}\n````"

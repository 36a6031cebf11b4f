"""An MkDocs hook for code with a bar in a table's cell. GitHub needs a backslash before it, which MkDocs would show."""

import re
from typing import Any


def on_page_content(html: str, **_: Any) -> str:
    return re.sub(r"<td.*</td>", lambda cell: cell[0].replace("\\|", "|"), html)

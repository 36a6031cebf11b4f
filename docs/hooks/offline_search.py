"""An MkDocs hook that lets search work when the site is opened from disk.

There a browser will neither fetch the index nor start a worker from a file, so both are handed over as scripts.
The theme's own `offline` plugin would load its stand-in for the worker from another host.
"""

import json
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import event_priority

SCRIPT = "search/worker_from_disk.js"
WORKER_FROM_TEXT = """if (location.protocol === "file:") {
  window.Worker = class extends Worker {
    constructor() { super(URL.createObjectURL(new Blob([SOURCE], {type: "text/javascript"}))); }
  };
}
"""


def on_config(config: MkDocsConfig) -> None:
    config.extra["polyfills"] = [SCRIPT]


@event_priority(-100)  # after the search plugin has written the index
def on_post_build(config: MkDocsConfig) -> None:
    site = Path(config.site_dir)
    index = (site / "search/search_index.json").read_text("utf-8")
    (site / "search/search_index.js").write_text(f"var __index = {index}", "utf-8")
    [worker] = site.glob("assets/javascripts/workers/search.*.min.js")
    (site / SCRIPT).write_text(WORKER_FROM_TEXT.replace("SOURCE", json.dumps(worker.read_text("utf-8"))), "utf-8")

"""The only code that imports the SageMaker SDK. It runs in a child process: see heartline.pipeline.runs.offline."""

import sys

from heartline.pipeline.runs.offline import require_offline

require_offline()

# Where Jupyter has installed it, jsonschema spends a second on this grammar, which the SDK's schemas do not use.
sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]

"""The command as it runs in the install without torch."""

import re
import sys
import tomllib
from pathlib import Path

_ROOT = Path(__file__).parents[2]


def _names(requirements):
    return {re.split(r"[^\w-]", line)[0].replace("scikit-learn", "sklearn").replace("-", "_") for line in requirements}


_PROJECT = tomllib.loads((_ROOT / "pyproject.toml").read_text())["project"]
_ABSENT = _names(_PROJECT["dependencies"] + _PROJECT["optional-dependencies"]["onnx"]) - _names(
    (_ROOT / "requirements-runtime.txt").read_text().splitlines()
)
RUNTIME_ONLY = [
    sys.executable,
    "-c",
    f"import sys; sys.modules.update(dict.fromkeys({sorted(_ABSENT)})); from fewsight.cli import main; main()",
]

"""Starting onnxruntime."""

import os
from pathlib import Path
from typing import Any


def threads() -> int:
    """As many as ``OMP_NUM_THREADS`` gives torch, or 0 for one a core."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() else 0


def open_session(model: Path | bytes) -> Any:
    """An ``InferenceSession`` on the CPU. It raises errors, and prints none."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # some of its builds report their use over the network
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads()
    options.enable_mem_pattern = False  # it would keep a plan for each size of photo
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs, decoding needs the cores
    options.add_session_config_entry("session.x64quantprecision", "1")  # without VNNI, 8-bit sums could saturate
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

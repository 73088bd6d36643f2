"""Starting onnxruntime."""

import os
from pathlib import Path
from typing import Any

import numpy as np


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
    if not _has_vnni():  # 8-bit sums could saturate on x86; the remedy costs most of their speed
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _has_vnni() -> bool:
    extensions: Any = np.show_config(mode="dicts")["SIMD Extensions"]
    return not {"AVX512_CLX", "AVX512_ICL"}.isdisjoint(extensions.get("found", []))

"""OpenVINO, imported so that it sends no usage data and survives a fork."""

import gc
import os
import sys

# OpenVINO reports its own import through this package, and falls back to a silent stub without it.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

# A loader's worker that collected a discarded network would wait for ever on threads that only
# its parent has.
os.register_at_fork(after_in_child=gc.freeze)

__all__ = ["openvino"]

"""OpenVINO, imported so that it sends no usage data and survives a fork."""

import gc
import os
import sys

# OpenVINO reports its own import through this package, and falls back to a silent stub without it.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

# A forked loader worker must not garbage-collect an OpenVINO network: the destructor would wait
# for ever on threads that exist only in the parent.
os.register_at_fork(after_in_child=gc.freeze)

__all__ = ["openvino"]

"""OpenVINO, imported so that it sends no usage data."""

import sys

# OpenVINO reports its own import through this package, and falls back to a silent stub without it.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

__all__ = ["openvino"]

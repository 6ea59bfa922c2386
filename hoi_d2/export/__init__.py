"""The whole pipeline as one ONNX graph."""

from hoi_d2.environment import require_detectron2, require_extra

require_detectron2()
require_extra("export", "onnx", "onnxruntime")

from hoi_d2.export.onnx_graph import export_onnx

__all__ = ["export_onnx"]

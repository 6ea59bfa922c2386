"""Tracing the model's own modules into ONNX, from the photo's pixels to scored interactions."""

import json
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from hoi_d2.data.preprocessing import Preprocessing, image_size
from hoi_d2.environment import variable
from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike, atomic_path
from hoi_d2.inference.predictor import HOIPredictor
from hoi_d2.modeling import HOIRCNN
from hoi_d2.modeling.boxes.detections import Detections
from hoi_d2.modeling.head.decoding import BOX_COLUMNS, INTERACTION_COLUMNS, decode
from hoi_d2.modeling.head.feature_maps import FeatureMaps
from hoi_d2.runtime.proof import check_outputs, sample_photo

OPSET = 18  # the first with antialiased resizing and a scatter that takes maxima
OUTPUTS = [*BOX_COLUMNS, *INTERACTION_COLUMNS]
PROOF_SIZE, PROOF_TOLERANCE, PROOF_BOXES = (430, 367), 0.02, 10


class TensorPipeline(nn.Module):
    """
    From one (H, W, 3) uint8 RGB photo to the columns of a `HOIRecord` at threshold 0. The outputs
    of the networks follow them, for checking the export even where nothing is found.
    """

    def __init__(self, model: HOIRCNN, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.model, self.preprocessing = model, preprocessing

    def forward(self, photo: Tensor, *given: Tensor) -> tuple[Tensor, ...]:
        """`given` is the (N, 4) boxes and (N,) classes for a model without a detector."""
        model = self.model
        sizes = image_size(photo[..., 0]).float()[None]
        photos = model.photos([{"image": self.preprocessing(photo.float())}])
        (features,) = model.feature_source(photos)
        raw = [features["map"]]
        if given:
            boxes, classes = (column[None] for column in given)
            table = Detections(boxes, classes, torch.ones_like(boxes[..., 0]), classes >= 0, sizes)
        else:
            (found,) = model.box_source(photos)
            table = model.detections({key: value[None] for key, value in found.items()}, sizes)
            # The detector's boxes come first. Among those that a wrapper adds, ties have no order.
            detector = model.box_source.detector
            rows = None if model.box_source is detector else PROOF_BOXES
            raw += [found["boxes"][:rows]] * bool(detector.network)
        filled = image_size(features["map"][..., 0])
        maps = FeatureMaps(features["map"][None], features["extent"][None], filled[None])
        scored = model.roi_heads.score(table, maps)
        if model.phrases:
            seen = model.phrases.observe(table, maps, scored)
            return *model.phrases(seen, photos.as_rgb(photos.originals[0])), *raw
        instances, interactions = decode(table, scored)
        return *instances[:-1], *interactions[:-1], *raw


def _antialiased_resize(graph: Any, image: Any, size: Any, *_: Any) -> Any:
    """The tracing exporter has no rule for this operator, though ONNX has the operator."""
    nothing = graph.op("Constant", value_t=torch.empty(0))
    size = graph.op("Cast", size, to_i=torch.onnx.TensorProtoDataType.INT64)
    channels = graph.op("Constant", value_t=torch.tensor([1, 3]))
    resized = graph.op(
        "Resize",
        *(image, nothing, nothing, graph.op("Concat", channels, size, axis_i=0)),
        mode_s="linear",
        antialias_i=1,
        exclude_outside_i=1,
    )
    return resized.setType(image.type().with_sizes([1, 3, None, None]))


def _prove(path: Path, inputs: dict[str, Tensor], pipeline: TensorPipeline) -> None:
    """Tracing can fix a size that a network works out in Python, with no error."""
    with variable("ORT_DISABLE_TELEMETRY", "1"):
        import onnxruntime

        onnxruntime.set_default_logger_severity(4)
        expected = pipeline(*inputs.values())[len(OUTPUTS) :]
        try:
            feed = {name: values.numpy() for name, values in inputs.items()}
            found = onnxruntime.InferenceSession(path).run(None, feed)[len(OUTPUTS) :]
            check_outputs(list(map(torch.from_numpy, found)), expected, PROOF_TOLERANCE)
        # ONNX Runtime's errors share no base class.
        except Exception as error:
            reason = str(error).partition("\n")[0]
            raise HOIError(f"This model cannot be exported to ONNX: {reason}.") from error


def export_onnx(model: PathLike, path: PathLike, verbs: str | None = None) -> None:
    """Write a model's one-pass path as float32 ONNX, with its vocabulary in the metadata."""
    predictor = HOIPredictor.from_pretrained(
        model, device="cpu", exact=True, fast=True, verbs=verbs
    )
    pipeline = TensorPipeline(predictor.model, predictor.preprocessing).requires_grad_(False)
    noise = torch.Generator().manual_seed(0)
    inputs = {"photo": torch.randint(256, (240, 320, 3), dtype=torch.uint8, generator=noise)}
    axes = {"photo": {0: "height", 1: "width"}}
    if not predictor.model.has_detector:
        inputs["given_boxes"] = torch.tensor([[10.0, 10, 90, 200], [60, 100, 200, 220]])
        inputs["given_classes"] = torch.full((2,), predictor.vocabulary.person)
        axes |= {"given_boxes": {0: "given"}, "given_classes": {0: "given"}}
    axes |= {name: {0: "boxes"} for name in BOX_COLUMNS}
    axes |= {name: {0: "interactions"} for name in INTERACTION_COLUMNS}

    torch.onnx.register_custom_op_symbolic(
        "aten::_upsample_bilinear2d_aa", _antialiased_resize, OPSET
    )
    with atomic_path(path) as temporary, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        pipeline.eval()(*inputs.values())  # Loads the frozen networks, which must not be traced.
        # torch.export refuses sizes that depend on the data, such as those of the resized photo and
        # the pair table. The tracer exists in every PyTorch on which Detectron2 runs.
        torch.onnx.export(
            pipeline,
            tuple(inputs.values()),
            temporary,
            input_names=list(inputs),
            output_names=OUTPUTS,
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )
        inputs["photo"] = sample_photo(PROOF_SIZE).permute(1, 2, 0).contiguous()
        _prove(temporary, inputs, pipeline)
        graph = onnx.load(temporary)
        del graph.graph.output[len(OUTPUTS) :]
        metadata = {
            "objects": predictor.vocabulary.objects,
            "actions": [str(action) for action in predictor.vocabulary.actions],
            "phrases": predictor.vocabulary.phrases,
            "threshold": predictor.threshold,
        }
        onnx.helper.set_model_props(graph, {k: json.dumps(v) for k, v in metadata.items()})
        onnx.save(graph, temporary)

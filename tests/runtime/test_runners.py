import gc
import logging
import multiprocessing
import resource
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import torch
from safetensors.torch import save_file
from timm.models.resnet import Bottleneck

from hoi_d2 import HOIPredictor, HOITrainer
from hoi_d2.modeling.pretrained.frozen import FrozenNetwork
from hoi_d2.modeling.pretrained.networks import DetectorNetwork, SiglipNetwork, TimmNetwork
from hoi_d2.runtime import openvino_runner, quantize
from hoi_d2.runtime.runners import BFloat16Runner


def photos(*sizes):
    torch.manual_seed(0)
    return [torch.randint(256, (3, *size), dtype=torch.uint8) for size in sizes]


def test_a_converted_detector_agrees_at_any_size_and_converts_once(networks, monkeypatch):
    network = FrozenNetwork(str(networks / "detr"), DetectorNetwork, None)
    images = photos((96, 96), (64, 150), (96, 96))
    expected, plain_identity = network(images), network.identity
    network.runner = openvino_runner.OpenVINORunner(network)
    torch.testing.assert_close(network(images), expected, atol=1e-3, rtol=1e-3)
    assert network.identity != plain_identity

    network.runner = openvino_runner.OpenVINORunner(network)
    monkeypatch.setattr(network, "load", None)
    torch.testing.assert_close(network(images), expected, atol=1e-3, rtol=1e-3)


def test_photos_of_ever_new_shapes_do_not_fill_the_memory(networks):
    def megabytes_after(widths):
        for width in widths:
            network(photos((64, width)))
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return pages * resource.getpagesize() / 1e6

    network = FrozenNetwork(str(networks / "detr"), DetectorNetwork, None)
    network.runner = openvino_runner.OpenVINORunner(network)
    # From wide to narrow, so that no buffer has to grow.
    settled = megabytes_after(range(4000, 3000, -10))
    assert megabytes_after(range(3000, 64, -10)) - settled < 30


@pytest.mark.parametrize(("exact", "outcome"), [(True, "cache_miss"), (False, "cache_hit")])
def test_old_kernels_are_dropped_only_where_pytorch_runs_the_networks(
    exact, outcome, edge_run, monkeypatch
):
    monkeypatch.delenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", raising=False)
    monkeypatch.setenv("ONEDNN_VERBOSE", "profile_create")
    script = f"""
import sys, hoi_d2, torch
hoi_d2.HOIPredictor.from_pretrained(sys.argv[1], device="cpu", exact={exact})
for width in [*range(64, 164), 64]:
    torch.conv2d(torch.zeros(2, 3, 64, width), torch.zeros(8, 3, 5, 5))
"""
    lines = subprocess.check_output([sys.executable, "-c", script, edge_run], text=True)
    *_, first_shape_again = (line for line in lines.splitlines() if ",convolution," in line)
    assert "iw64" in first_shape_again and outcome in first_shape_again


@pytest.mark.parametrize(("name", "build"), [("siglip", SiglipNetwork), ("timm", TimmNetwork)])
def test_int8_is_close_to_float32_but_not_the_same(name, build, networks, tmp_path, monkeypatch):
    monkeypatch.setattr(quantize, "MIN_LINEAR_WEIGHTS", 0)
    monkeypatch.setattr(openvino_runner, "ranges_path", lambda _: tmp_path / "ranges.safetensors")
    network = FrozenNetwork(str(networks / name), build, (32, 32))
    image, *calibration = photos(*[(32, 32)] * 9)
    save_file(quantize.record_ranges(network.load(), calibration), tmp_path / "ranges.safetensors")
    ((expected,),) = network([image])
    network.runner = openvino_runner.OpenVINORunner(network)
    ((found,),) = network([image])
    assert 1e-3 < (found - expected).norm() / expected.norm() < 0.05


def test_a_residual_block_rounds_its_shortcut_too():
    torch.manual_seed(0)
    block, maps = Bottleneck(16, 4).eval().requires_grad_(False), torch.rand(16, 8, 8)
    block.zero_init_last()  # Only the shortcut is left.
    quantize.quantize(block, quantize.record_ranges(block, [maps]))
    (found,) = block(maps[None])
    assert len(found.unique()) <= 256
    torch.testing.assert_close(found, maps, atol=1 / 255, rtol=0)


@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_only_features_drop_to_bfloat16_and_only_where_the_processor_has_it(
    has_bfloat16, edge_run, monkeypatch
):
    monkeypatch.setattr(openvino_runner, "_processor", lambda: ["a CPU", ["BF16"] * has_bfloat16])
    stages = HOIPredictor.from_pretrained(edge_run, device="cpu").model.stages
    found = {name: stage.network.runner.precision.split()[0] for name, stage in stages.items()}
    features = "bfloat16" if has_bfloat16 else "float32"
    assert found == {"box_source": "float32", "feature_source": features}

    network, images = stages["feature_source"].network, photos((32, 32))
    hints, import_model = [], openvino_runner.openvino.Core.import_model

    def watched(core, blob, device, settings):
        hints.append(settings["INFERENCE_PRECISION_HINT"])
        return import_model(core, blob, device, settings)

    monkeypatch.setattr(openvino_runner.openvino.Core, "import_model", watched)
    network.runner.companions = []
    ((fast,),) = network(images)
    assert hints == ["bf16" if has_bfloat16 else "f32"]
    network.runner = None
    ((exact,),) = network(images)
    assert (fast - exact).norm() / exact.norm() < 0.03


def test_the_gpu_runner_keeps_boxes_in_float32(networks):
    network = FrozenNetwork(str(networks / "detr"), DetectorNetwork, None)
    images = torch.stack(photos((64, 64), (64, 64)))
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    _, boxes = BFloat16Runner(network, device)(images.to(device))
    centres = (boxes[..., :2] + boxes[..., 2:]).cpu() / 2
    assert (centres - centres.bfloat16().float()).abs().max() > 1e-4
    assert (boxes.cpu() - network.module()(images)[1]).abs().median() < 0.02


def test_a_large_backbone_predicts_in_bfloat16_where_that_exists(toy_data, tmp_path, monkeypatch):
    options = "SOLVER.MAX_ITER", 1, "DATASETS.TEST", [], "OUTPUT_DIR", str(tmp_path)
    HOITrainer(tiny.paper_config(*options, "MODEL.TIMM.ARCHITECTURE", "vgg11")).train()
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    maps = []
    for exact in False, True:
        model = HOIPredictor.from_pretrained(tmp_path, device="cpu", exact=exact).model
        photo = model.photos([{"image": photos((64, 64))[0]}])
        maps.append(photo.backbone_output[1]["stride16"])
    assert 1e-4 < (maps[0] - maps[1]).norm() / maps[1].norm() < 0.02


def test_openvino_loads_without_its_telemetry():
    check = (
        "import sys; from hoi_d2.runtime.intel import openvino;"
        "print(openvino.tools.ovc.telemetry_utils.tm.__name__)"
    )
    done = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "openvino.tools.ovc.telemetry_stub"


def test_a_forked_worker_does_not_hang_on_a_discarded_network(networks):
    network = FrozenNetwork(str(networks / "detr"), DetectorNetwork, None)
    network.runner = openvino_runner.OpenVINORunner(network)
    network(photos((64, 64)))
    gc.disable()
    try:
        del network
        worker = multiprocessing.get_context("fork").Process(target=gc.collect, daemon=True)
        worker.start()
    finally:
        gc.enable()
    worker.join(20)
    worker.kill()
    assert worker.exitcode == 0


def test_a_network_that_converts_wrongly_at_other_sizes_is_never_trusted(
    edge_run, networks, tmp_path
):
    tiny.write_deformable_model(edge_run, networks, tmp_path)
    images = photos((96, 96), (70, 150))
    fast, exact = (
        HOIPredictor.from_pretrained(tmp_path / "model", exact=exact).model.box_source.network
        for exact in (False, True)
    )
    assert fast.repo.endswith("deformable")
    assert logging.getLogger("hoi_d2").isEnabledFor(logging.WARNING)
    torch.testing.assert_close(fast(images), exact(images), atol=1e-3, rtol=1e-3)


class SizeInPython(torch.nn.Module):
    """Gives another result while it is being converted, as a fixed size would."""

    def __init__(self, repo):
        super().__init__()

    def forward(self, images):
        width = (
            openvino_runner.EXAMPLE_SIZE[1] if torch.compiler.is_exporting() else images.shape[3]
        )
        return (images.float().sum(3) / width,)


def test_a_conversion_that_runs_but_errs_at_another_size_is_dropped(networks, caplog):
    network = FrozenNetwork(str(networks / "timm"), SizeInPython, None)
    assert openvino_runner.OpenVINORunner(network).if_proven() is None
    assert "other results on a photo of another size" in caplog.text

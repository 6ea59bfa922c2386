"""Tiny stand-ins for the pretrained networks, and configs that use them. Nothing is downloaded."""

import json
import shutil
import string
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from hoi_d2.data import toy
from hoi_d2.data.formats import write_jsonl
from hoi_d2.inference.config_files import load_config
from hoi_d2.structures.interactions import target_instances

ROOT = Path(__file__).parents[1]
DETECTOR_LABELS = ["crate", "N/A", "Person", "ball"]


def _save(model, folder, **preprocessing):
    model.save_pretrained(folder)
    settings = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, **preprocessing}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))


def _standardise(layer, _, outputs):
    spread, mean = torch.std_mean(outputs.detach(), dim=(0, 1))
    layer.weight.data /= spread[:, None]
    layer.bias.data = (layer.bias.data - mean) / spread


def write_networks(folder):
    import timm
    import tokenizers
    import transformers

    torch.manual_seed(0)
    layers = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
    words = ["<pad>", *string.ascii_lowercase]
    tower = {**layers, "intermediate_size": 48}
    siglip = transformers.SiglipModel(
        transformers.SiglipConfig(
            text_config={**tower, "vocab_size": len(words), "max_position_embeddings": 48},
            vision_config={**tower, "image_size": 32, "patch_size": 4},
        )
    )
    _save(siglip, folder / "siglip")
    letters = tokenizers.Tokenizer(tokenizers.models.BPE({w: i for i, w in enumerate(words)}, []))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=letters, pad_token="<pad>")
    tokenizer.save_pretrained(folder / "siglip")

    dino = transformers.Dinov2Config(**layers, image_size=32, patch_size=8)
    _save(transformers.Dinov2Model(dino), folder / "dino")

    resnet = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8, 16, 16], depths=[1] * 4, out_features=["stage4"]
    )
    sizes = {
        f"{side}_{name}": value
        for side in ("encoder", "decoder")
        for name, value in (("layers", 1), ("ffn_dim", 32), ("attention_heads", 2))
    }
    detr = transformers.DetrForObjectDetection(
        transformers.DetrConfig(
            backbone_config=resnet,
            d_model=32,
            num_queries=12,
            init_std=0.3,  # wide enough for the queries to disagree
            id2label=dict(enumerate(DETECTOR_LABELS)),
            **sizes,
        )
    )
    # Random outputs crowd into one class and one corner. Spread them around a neutral middle.
    detr.model.query_position_embeddings.weight.data *= 10
    scenes = [toy.draw_scene(np.random.default_rng(seed))[0] for seed in range(8)]
    pixels = torch.from_numpy(np.stack(scenes)).permute(0, 3, 1, 2) / 127.5 - 1
    for layer in (detr.class_labels_classifier, detr.bbox_predictor.layers[-1]):
        hook = layer.register_forward_hook(_standardise)
        detr.eval()(pixel_values=pixels)
        hook.remove()
    _save(detr, folder / "detr")

    (folder / "timm").mkdir()
    save_file(timm.create_model("test_resnet").state_dict(), folder / "timm/model.safetensors")
    config = {
        "architecture": "test_resnet",
        "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.5] * 3},
    }
    (folder / "timm/config.json").write_text(json.dumps(config))
    _write_owl(folder / "owl", tower)


def _write_owl(folder, tower):
    import transformers

    letters = [letter + end for end in ("", "</w>") for letter in string.ascii_lowercase]
    words = [*letters, "<|startoftext|>", "<|endoftext|>"]
    config = transformers.OwlViTConfig(
        text_config={**tower, "vocab_size": len(words), "max_position_embeddings": 32},
        vision_config={**tower, "image_size": 32, "patch_size": 4},
        projection_dim=tower["hidden_size"],
    )
    model = transformers.OwlViTForObjectDetection(config)
    # Small outputs leave each box near its own cell, and each score near the middle.
    for head in (model.box_head, model.class_head):
        for weight in head.parameters():
            torch.nn.init.normal_(weight, std=0.05)
    _save(model, folder)
    (folder / "vocab.json").write_text(json.dumps({word: i for i, word in enumerate(words)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    (folder / "special_tokens_map.json").write_text("{}")
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "CLIPTokenizer"}')


def write_deformable_model(run, networks, folder):
    """A copy of a run in `folder`/model, on a detector that works out its shapes in Python."""
    import transformers

    plain = transformers.AutoConfig.from_pretrained(networks / "detr")
    keys = "backbone_config", "id2label", "d_model", "num_queries", "init_std"
    sizes = {f"{side}coder_{key}": 2 for side in ("en", "de") for key in ("layers", "ffn_dim")}
    config = transformers.DeformableDetrConfig(
        **{key: getattr(plain, key) for key in keys}, **sizes, num_feature_levels=2
    )
    torch.manual_seed(0)
    _save(transformers.DeformableDetrForObjectDetection(config), detector := folder / "deformable")
    settings = shutil.copytree(run, folder / "model") / "config.yaml"
    settings.write_text(settings.read_text().replace(str(networks / "detr"), str(detector)))


def write_toy_data(folder, count, seed):
    """Photos in `folder`, and the path of their annotations."""
    path = folder / f"labels-{seed}.jsonl"
    write_jsonl(path, toy.generate(folder, seed, count).records)
    return path


SMALL = [
    *("INPUT.MIN_SIZE_TRAIN", [96], "INPUT.MIN_SIZE_TEST", 96, "DATALOADER.NUM_WORKERS", 0),
    *("MODEL.DEVICE", "cpu", "MODEL.HOI.EXACT", True, "SEED", 0, "SOLVER.IMS_PER_BATCH", 4),
    *("MODEL.HOI.GRAPH_NETWORK.WIDTH", 32, "MODEL.HOI.APPEARANCE.WIDTH", 16),
    *("MODEL.HOI.APPEARANCE.GATE_WIDTH", 16, "MODEL.HOI.BOXES.SCORE_THRESH", 0.01),
    *("DATASETS.TRAIN", ["tiny_train"], "DATASETS.TEST", ["tiny_val"]),
]
PAPER = [
    *SMALL,
    *("MODEL.BACKBONE.NAME", "build_timm_backbone", "MODEL.BACKBONE.FREEZE_AT", 0),
    *("MODEL.TIMM.ARCHITECTURE", "test_resnet", "MODEL.TIMM.WEIGHTS", ""),
    *("MODEL.ROI_BOX_HEAD.FC_DIM", 16, "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION", 2),
    *("MODEL.RPN.POST_NMS_TOPK_TRAIN", 16, "MODEL.RPN.POST_NMS_TOPK_TEST", 6),
    *("MODEL.HOI.APPEARANCE.PATTERN_SIZE", 16, "MODEL.HOI.BOXES.MAX_PEOPLE", 3),
]
GIVEN = ["MODEL.HOI.BOXES.NAME", "GivenBoxes"]
WRAPPED = ["MODEL.META_ARCHITECTURE", "HOIRCNN"]


def edge_options(networks):
    return [
        *SMALL,
        *("MODEL.HOI.BOXES.SOURCE", str(networks / "detr"), "MODEL.HOI.FEATURES.SIZE", 32),
        *("MODEL.HOI.FEATURES.SOURCE", str(networks / "siglip")),
    ]


def close_options(networks):
    """What the shipped models add to the edge model."""
    hoi = {
        "VIEW_SIZE": [96, 160],
        "OPEN_DETECTOR": str(networks / "owl"),
        "BOXES.WRAPPERS": ["CloseLook", "Tiles"],
        "BOXES.MAX_PEOPLE": 500,
        "BOXES.MAX_OBJECTS": 1500,
        "FEATURES.NAME": "CloseFeatures",
        "GRAPH.NEIGHBOURS": 4,
    }
    options = [part for key, value in hoi.items() for part in (f"MODEL.HOI.{key}", value)]
    return [*options, "INPUT.MIN_SIZE_TRAIN", [0], "INPUT.MIN_SIZE_TEST", 0]


def paper_config(*options, file="hico_gat.yaml"):
    return load_config(ROOT / "configs" / file, [*PAPER, *options])


def edge_config(networks, *options):
    return load_config(ROOT / "configs/hico_edge_gat.yaml", [*edge_options(networks), *options])


def sample(record, image=None, given=True):
    """A model input for a record, on noise unless an (H, W, 3) image is passed."""
    if image is None:
        noise = np.random.default_rng(record.width)
        image = noise.integers(256, size=(record.height, record.width, 3), dtype=np.uint8)
    pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1)
    inputs = {"image": pixels, "width": record.width, "height": record.height}
    inputs["instances"] = target_instances(record)
    return inputs | {"boxes": record} if given else inputs


def score_table(record):
    """{(person's box, object's box, action): score}, which does not depend on the order of rows."""
    boxes = [*map(tuple, record.boxes.round(1).tolist()), None]
    rows = zip(record.subjects, record.objects, record.actions, record.scores, strict=True)
    return {(boxes[s], boxes[o], int(action)): float(score) for s, o, action, score in rows}

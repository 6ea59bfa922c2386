#!/usr/bin/env python
"""Train the paper's model, the edge model and their ablations, and score them."""

import argparse
import statistics
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from detectron2.evaluation.testing import flatten_results_dict

from benchmarks.recipes import CONFIGS, add_data_arguments, register_training_data, train, without
from hoi_d2.data.builtin import parse_action, vcoco_pair_vocabulary
from hoi_d2.data.catalog import get_annotations, register_hoi_dataset
from hoi_d2.data.vocabularies import write_vocabulary
from hoi_d2.errors import plain_errors
from hoi_d2.evaluation import score_predictions
from hoi_d2.inference.config_files import load_config
from hoi_d2.inference.model_folder import model_config
from hoi_d2.inference.predictor import HOIPredictor
from hoi_d2.structures import HOIRecord

PAPER_ABLATIONS = "no_gat", "no_context", "1_layer", "3_layers"
# The keys that each other reading of the paper turns off.
COPIES, SKIP, NORM = "GRAPH.OBJECT_COPIES", "GRAPH_NETWORK.SKIP", "APPEARANCE.LAYOUT_NORM"
READINGS = {
    "paper": [],
    "literal": [COPIES, SKIP, NORM],
    "literal_skip": [COPIES, NORM],
    "literal_copies": [SKIP, NORM],
    "literal_skip_copies": [NORM],
}
EDGE_ABLATIONS: dict[str, list[Any]] = {
    "edge": [],
    "edge_no_attention": ["MODEL.HOI.GRAPH_NETWORK.NUM_HEADS", 0],
    "edge_no_interactiveness": ["MODEL.HOI.SCORER.INTERACTIVENESS", False],
    "edge_no_phrases": ["MODEL.HOI.SCORER.PHRASES", False],
    "edge_no_appearance": ["MODEL.HOI.ENCODERS", ["LayoutEncoder"]],
}
VARIANTS = [*READINGS, *PAPER_ABLATIONS, *EDGE_ABLATIONS, "edge_no_boxes"]
WITHHELD = "carry obj", "lay instr", "catch obj", "cut obj", "drink instr", "jump instr"


def train_edge(folder: Path, *options: Any) -> Any:
    """A recipe that is small enough to repeat: one pass, V-COCO's boxes, then its listed photos."""
    train("ablations/edge/boxes.yaml", folder / "boxes", None, *options, "DATASETS.TEST", [])
    return train("ablations/edge/photos.yaml", folder / "photos", folder / "boxes", *options)


def pair_map(variant: str, folder: Path, seed: int) -> float:
    options = ["SEED", seed, "DATASETS.TEST", ["test"], "MODEL.HOI.VOCABULARY", "vcoco_pairs"]
    photos_only = ["DATASETS.TRAIN", ["vcoco_photos"], "DATASETS.TRAIN_REPEATS", []]
    if variant in EDGE_ABLATIONS:
        trainer = train_edge(folder, *options, *EDGE_ABLATIONS[variant])
    elif variant == "edge_no_boxes":
        # From random weights it needs the paper's batch, rate and number of epochs.
        options += ["SOLVER.IMS_PER_BATCH", 10, "SOLVER.BASE_LR", 0.001, "SOLVER.EPOCHS", 24]
        trainer = train("ablations/edge/photos.yaml", folder, None, *options, *photos_only)
    else:
        for key in READINGS.get(variant, []):
            options += [f"MODEL.HOI.{key}", False]
        if variant in PAPER_ABLATIONS:
            changes = yaml.safe_load((CONFIGS / f"ablations/hico_{variant}.yaml").read_text())
            for key, value in flatten_results_dict({"MODEL": changes["MODEL"]}).items():
                options += [key.replace("/", "."), value]
        trainer = train("vcoco_gat_frozen.yaml", folder, None, *options, *photos_only)
    return trainer.results["pairs"]["map"]


def without_learning(record: HOIRecord) -> HOIRecord:
    """Every possible interaction, scored by the product of its two detection scores."""
    assert record.box_scores is not None
    return record.replace(
        scores=record.box_scores[record.subjects] * record.box_scores[record.objects]
    )


def on_the_papers_boxes(model: Path | str, photos: Path, *options: Any) -> list[HOIRecord]:
    """A trained model's predictions on the test photos, with the boxes of the paper's rows."""
    cfg, paper = model_config(model), load_config(CONFIGS / "vcoco_gat_frozen.yaml")
    cfg.MODEL.HOI.BOXES, cfg.MODEL.HOI.FAST = paper.MODEL.HOI.BOXES, True
    cfg.merge_from_list(list(options))
    files = (photos / record.file_name for record in get_annotations("test").records)
    return list(HOIPredictor(cfg).stream(files, threshold=0))


def references(output: Path, photos: Path) -> None:
    """The rows that need no training of their own. They use the first seed's models."""
    edge, pruning = on_the_papers_boxes("vcoco", photos), ("MODEL.HOI.SCORER.KEEP_RATIO", 0.5)
    rows = {"no_learning": list(map(without_learning, edge)), "vcoco": edge}
    for name in ("paper", "literal"):
        rows[f"{name}_pruned"] = on_the_papers_boxes(output / f"{name}-0", photos, *pruning)
    for name, records in rows.items():
        metrics = score_predictions(get_annotations("test"), records).metrics()
        print(f"| {name} | {metrics['pairs']['map']:.1f} | |", flush=True)


def withheld_verbs(folder: Path, photos: Path) -> None:
    """Train without six of the verbs, then ask for them by phrase."""
    full, hidden = vcoco_pair_vocabulary(), [parse_action(name) for name in WITHHELD]
    named = [(full.actions[action], thing) for action, thing in full.combinations]
    write_vocabulary(folder / "seen.json", without(full, hidden))
    train_edge(folder, "MODEL.HOI.VOCABULARY", str(folder / "seen.json"))

    phrases = [f"{action} {full.objects[thing]}" for action, thing in named]
    predictor = HOIPredictor.from_pretrained(folder / "photos", verbs=phrases, threshold=0)
    test = get_annotations("test")
    records = list(predictor.stream(photos / record.file_name for record in test.records))
    for title, guesses in (("by phrase", records), ("no learning", map(without_learning, records))):
        ap = {row["class"]: row["ap"] for row in score_predictions(test, guesses).main.rows()}
        withheld, overall = np.mean([ap[name] for name in WITHHELD]), np.mean(list(ap.values()))
        print(f"{title}: withheld verbs {withheld:.1f}, all verbs {overall:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_arguments(parser)
    parser.add_argument("--test", nargs=2, type=Path, required=True, metavar=("FILE", "PHOTOS"))
    parser.add_argument("--output", type=Path, default="output/study", help="resumes its runs")
    parser.add_argument("--seeds", type=int, default=3)
    everything = [*VARIANTS, "references", "withheld"]
    parser.add_argument("--only", nargs="+", choices=everything, default=everything)
    args = parser.parse_args()

    register_training_data(args)
    register_hoi_dataset("test", *args.test)
    for variant in args.only:
        if variant == "withheld":
            withheld_verbs(args.output / variant, args.test[1])
            continue
        if variant == "references":
            references(args.output, args.test[1])
            continue
        scores = [pair_map(variant, args.output / f"{variant}-{s}", s) for s in range(args.seeds)]
        spread = f"{min(scores):.1f} to {max(scores):.1f}"
        print(f"| {variant} | {statistics.mean(scores):.1f} | {spread} |", flush=True)


if __name__ == "__main__":
    with plain_errors():
        main()

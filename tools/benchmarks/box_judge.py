"""Fitting the small networks that say which boxes are right."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import batched_nms

from hoi_d2.data.images import read_photo
from hoi_d2.modeling import HOIRCNN
from hoi_d2.modeling.boxes.detections import MATCH_IOU, Detections
from hoi_d2.modeling.boxes.fusion import REPEAT_IOU, Candidates, judge_file, new_judge
from hoi_d2.modeling.boxes.wrappers import LEAST_SCORE, CloseLook, Judging
from hoi_d2.modeling.geometry import box_iou, covered_share
from hoi_d2.modeling.stage import Photos, size_of
from hoi_d2.runtime.workers import side_by_side, worker_count
from hoi_d2.structures import HOIRecord

STEPS = 400


def _candidates(source: Any, photos: Photos) -> Candidates:
    if isinstance(source, CloseLook):
        return source.examine(photos)[0]
    found = {key: column.cpu() for key, column in source.inner(photos)[0].items()}
    boxes = found["boxes"] * torch.tensor(size_of(photos.originals[0])).repeat(2)
    rows = batched_nms(boxes, found["scores"], found["labels"], REPEAT_IOU)
    rows = rows[found["scores"][rows] >= LEAST_SCORE]
    return Candidates(boxes[rows], found["labels"][rows], source.evidence(found)[rows])


def gather(model: HOIRCNN, records: Sequence[HOIRecord], folder: Path) -> tuple[Tensor, Tensor]:
    """The (N, F) evidence and (N,) truth for the candidates in photos that have all their boxes."""
    (source,) = (part for part in model.modules() if isinstance(part, Judging))

    @torch.no_grad()
    def examine(record: HOIRecord) -> tuple[Tensor, Tensor]:
        image = torch.from_numpy(read_photo(folder / record.file_name)).permute(2, 0, 1)
        found = _candidates(source, model.photos([{"image": image}]))
        truth = Detections.from_records([record], torch.device("cpu"))
        classes = source.label_classes.cpu()[found.labels]
        same = classes[:, None] == truth.classes
        overlaps, nearest = (box_iou(found.boxes[:, None], truth.boxes) * same).max(dim=1)
        claims = F.one_hot(nearest, same.shape[1]) * (overlaps >= MATCH_IOU)[:, None]
        is_right = (claims * (claims.cumsum(dim=0) == 1)).any(dim=1)
        # COCO gives a crowd one box, and says nothing of those who are in it.
        crowds = same & torch.tensor(False if record.unlabelled is None else record.unlabelled)
        in_crowd = (crowds & (covered_share(found.boxes[:, None], truth.boxes) > 0.7)).any(dim=1)
        rows = (classes >= 0) & (claims.any(dim=1) | ~in_crowd)
        return found.evidence[rows], is_right[rows].float()

    evidence, truth = zip(*side_by_side(examine, records, worker_count(model.device)), strict=True)
    return torch.cat(evidence), torch.cat(truth)


def write_judge(name: str, evidence: Tensor, is_right: Tensor) -> None:
    torch.manual_seed(0)
    judge = new_judge(evidence.shape[1])
    optimizer = torch.optim.AdamW(judge.parameters(), 0.02, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for _ in range(STEPS):
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(judge(evidence), is_right).backward()
        optimizer.step()
        schedule.step()
    save_file(judge.state_dict(), judge_file(name))

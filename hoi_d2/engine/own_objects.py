"""Learning a user's own objects from their boxes, with no gradients through any network."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from detectron2.evaluation import inference_context
from torch import Tensor
from torch.nn import functional as F

from hoi_d2.data.cache import TensorCache, library_versions
from hoi_d2.data.loading import Loader
from hoi_d2.data.mapper import Sample, read_listed_photo
from hoi_d2.engine.fitting import regress
from hoi_d2.modeling import HOIRCNN
from hoi_d2.modeling.boxes.detections import MATCH_IOU
from hoi_d2.modeling.boxes.own_objects import OwnObjects, share_iou
from hoi_d2.modeling.stage import StageOutput
from hoi_d2.progress import progress_bar
from hoi_d2.runtime.workers import side_by_side, worker_count

FOLDS = 3
SHRINKAGE = 0.3  # of the covariance, as a share of the mean variance
# Where there are too few boxes to say otherwise: a likeness of 0.7, or a sure alias, is a hit.
USUAL_WEIGHTS = 6.0, 7.0, 5.0, 2.0, -5.5, -6.0, -2.0
PLAUSIBLE = 0.2  # A candidate with less evidence than this is left out of the regression.


@dataclass
class Example:
    """
    Attributes:
        boxes, names: the photo's (G, 4) own objects in 0..1, and which (G,) they are.
        is_known: (N,) False for the objects that may be in the photo without a box.
    """

    seen: StageOutput
    boxes: Tensor
    names: Tensor
    is_known: Tensor


def fit_own_objects(model: HOIRCNN, loader: Loader, fit: bool = True) -> None:
    """Set the buffers of the model's `OwnObjects`, unless a resumed run has them already."""
    (source,) = (part for part in model.modules() if isinstance(part, OwnObjects))
    identity = source.identity, model.view_size, library_versions()
    source.store = TensorCache("features", *identity)
    if not fit:
        return
    classes = source.label_classes[len(source.inner.labels) :].cpu()

    @torch.no_grad()
    def example(entry: Sample) -> Example:
        image, record = loader.mapper.preprocessing(read_listed_photo(entry)), entry["hoi"]
        photos = model.photos([{"image": image}])
        source.examine(photos)
        # The stored copy is mapped from the disk, so memory does not grow with the photos.
        (seen,) = source.examine(photos)
        rows, names = (torch.from_numpy(record.classes)[:, None] == classes).nonzero().unbind(1)
        boxes = torch.from_numpy(record.boxes / ([record.width, record.height] * 2)).float()
        _, is_known = entry["labelled"].known(record, record.vocabulary)
        return Example(seen, boxes[rows], names, torch.from_numpy(is_known)[classes])

    with inference_context(model):
        found = side_by_side(example, loader.entries, worker_count(model.device))
        examples = list(progress_bar(found, "Learning your objects", len(loader.entries)))
    whitened = _Background(examples)

    # Each part of the photos is judged by what the others taught, or the scores would be too bold.
    rows, truths = [], []
    for fold in range(FOLDS):
        others = [each for index, each in enumerate(examples) if index % FOLDS != fold]
        learnt = whitened.queries(others, len(classes)), _aliases(others, source.aliases.shape)
        for each in examples[fold::FOLDS]:
            boxes, evidence = source.evidence(each.seen, *learnt)
            on_box = (share_iou(boxes, each.boxes) >= MATCH_IOU).float()
            is_right = on_box @ F.one_hot(each.names, len(classes)).float() > 0
            counted = (evidence[..., :4].amax(dim=2) >= PLAUSIBLE) & each.is_known
            rows.append(evidence[counted])
            truths.append(is_right[counted])
    source.weights.copy_(regress(torch.cat(rows), torch.cat(truths), prior=USUAL_WEIGHTS))
    source.queries.copy_(whitened.queries(examples, len(classes)))
    source.aliases.copy_(_aliases(examples, source.aliases.shape))


class _Background:
    """The mean and the covariance of all of OWL-ViT's cells, most of which show nothing."""

    def __init__(self, examples: Sequence[Example]) -> None:
        moments = torch.zeros(())
        for each in examples:
            cells = F.pad(each.seen["cells"].float(), (0, 1), value=1.0)
            moments = moments + (cells.T @ cells).double()
        moments /= moments[-1, -1].clone()
        self.mean = moments[-1, :-1]
        covariance = moments[:-1, :-1] - torch.outer(self.mean, self.mean)
        # The last channel is a bias of a far larger scale, so it is left out of the mean variance.
        floor = SHRINKAGE * covariance.diagonal()[:-1].mean()
        self.precision = torch.linalg.inv(covariance + floor * torch.eye(len(self.mean))).float()
        self.mean = self.mean.float()

    def queries(self, examples: Sequence[Example], count: int) -> Tensor:
        """Linear discriminants, as `OwnObjects.queries`."""
        bags = [
            (name, each.seen["cells"][overlaps >= MATCH_IOU].float() - self.mean)
            for each in examples
            for name, overlaps in zip(
                each.names.tolist(), share_iou(each.boxes, each.seen["cell_boxes"]), strict=True
            )
            if overlaps.max() >= MATCH_IOU
        ]
        # Many cells give much the same box, and only one of them describes the object. At first
        # that is the most unusual one.
        chosen = [cells[(cells @ self.precision * cells).sum(dim=1).argmax()] for _, cells in bags]
        for _ in range(3):
            sums, sizes = torch.zeros(count, len(self.mean)), torch.zeros(count, 1)
            for (name, _), cell in zip(bags, chosen, strict=True):
                sums[name] += cell
                sizes[name] += 1
            means = sums / sizes.clamp(min=1)
            directions = means @ self.precision
            directions /= (directions * means).sum(dim=1, keepdim=True).clamp(min=1e-6)
            chosen = [cells[(cells @ directions[name]).argmax()] for name, cells in bags]
        return torch.cat([directions, -(directions @ self.mean)[:, None]], dim=1)


def _aliases(examples: Sequence[Example], shape: torch.Size) -> Tensor:
    """As `OwnObjects.aliases`. A label that several objects get is shared among them."""
    counts = torch.zeros(shape)
    for each in examples:
        fits = (share_iou(each.boxes, each.seen["boxes"]) >= MATCH_IOU) * each.seen["scores"]
        scores, columns = fits.max(dim=1)
        counts.index_put_((each.names, each.seen["labels"][columns]), scores, accumulate=True)
    of_object, of_label = (counts / (counts.sum(dim=d, keepdim=True) + 0.5) for d in (1, 0))
    return of_object * of_label.sqrt()

"""Box sources that improve on another one, by showing it more views of the photo."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from hoi_d2.data.preprocessing import resize
from hoi_d2.errors import HOIError
from hoi_d2.files import file_digest
from hoi_d2.modeling.boxes import fusion, windows
from hoi_d2.modeling.boxes.detections import BoxSelector, Detections
from hoi_d2.modeling.boxes.sources import BoxSource
from hoi_d2.modeling.pretrained.frozen import FrozenNetwork, Once
from hoi_d2.modeling.pretrained.owl import name_queries, open_network
from hoi_d2.modeling.registry import BOX_SOURCE_REGISTRY
from hoi_d2.modeling.stage import Photos, StageOutput, crop, size_of
from hoi_d2.structures import Vocabulary

LEAST_SCORE = 0.05
CLOSE_SIDE = 448
SURE_OPEN_SCORE = 0.2  # OWL-ViT's scores are low. This one is worth about 0.8 of DETR's.
COARSE_WEIGHT = 0.5  # for a box that only a coarser view found


class Wrapper(BoxSource):
    """
    Its constructor gets the source that it wraps, whose labels it keeps and may add `more` to.
    Between its steps, boxes are on the CPU and in the pixels of the original photo.
    """

    one_pass: str | None = None
    """The name of the wrapper that takes its place under `MODEL.HOI.FAST`, if any."""

    def __init__(
        self, cfg: CfgNode, vocabulary: Vocabulary, inner: BoxSource, more: Sequence[str] = ()
    ) -> None:
        super().__init__([*inner.labels, *more], vocabulary)
        self.inner, self.uses_backbone = inner, inner.uses_backbone
        self.person_label = self.label_classes.tolist().index(vocabulary.person)
        self.selector = replace(BoxSelector.from_config(cfg, vocabulary), person=self.person_label)
        self.settings = str(self.selector)
        # A weight keeps its name however many wrappers are around it, since FAST removes some.
        self.register_state_dict_post_hook(_hide_inner)
        self.register_load_state_dict_pre_hook(_reach_inner)

    @property
    def detector(self) -> BoxSource:
        return self.inner.detector

    def selected(self, found: StageOutput, size: tuple[int, int]) -> StageOutput:
        """One box for each thing."""
        boxes, labels, scores = (found[key][None] for key in ("boxes", "labels", "scores"))
        table = self.selector(Detections(boxes, labels, scores, scores > 0, torch.tensor([size])))
        columns = {"boxes": table.boxes, "labels": table.classes, "scores": table.scores}
        return {key: column[table.present] for key, column in columns.items()}

    def people(self, found: StageOutput) -> Tensor:
        is_likely = found["scores"] >= windows.LIKELY_PERSON
        return found["boxes"][is_likely & (found["labels"] == self.person_label)]


def _hide_inner(_: Wrapper, weights: dict[str, Tensor], prefix: str, *__: object) -> None:
    for name in [name for name in weights if name.startswith(f"{prefix}inner.")]:
        weights[prefix + name.removeprefix(f"{prefix}inner.")] = weights.pop(name)


def _reach_inner(wrapper: Wrapper, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    for name in wrapper.inner.state_dict():
        if prefix + name in weights:
            weights[f"{prefix}inner.{name}"] = weights.pop(prefix + name)


class Judging(Wrapper):
    """Scores boxes with a small network, whose weights are in the package."""

    judge: str

    def __init__(self, cfg: CfgNode, vocabulary: Vocabulary, inner: BoxSource) -> None:
        super().__init__(cfg, vocabulary, inner)
        self.settings += file_digest(fusion.judge_file(self.judge))
        self._load_judge = Once(partial(fusion.load_judge, self.judge))

    def scores(self, evidence: Tensor) -> Tensor:
        """The root puts a probability near the scale of DETR's own, overconfident scores."""
        with torch.autocast(evidence.device.type, enabled=False):
            return self._load_judge(evidence.device)(evidence).sigmoid().sqrt()


@BOX_SOURCE_REGISTRY.register()
class OneLook(Judging):
    """Gives the wrapped source's boxes the kind of score that `CloseLook` gives, in one pass."""

    one_pass = judge = "OneLook"

    def forward(self, photos: Photos) -> list[StageOutput]:
        return [
            found | {"scores": self.scores(self.evidence(found)) * (found["scores"] >= LEAST_SCORE)}
            for found in self.inner(photos)
        ]

    def evidence(self, found: StageOutput) -> Tensor:
        columns = found["boxes"], found["labels"], found["scores"]
        return fusion.lone_evidence(*columns, self.person_label)


@BOX_SOURCE_REGISTRY.register()
class CloseLook(Judging):
    """
    Looks twice more at the part of a photo where the people are: with the wrapped source, mirrored
    and magnified, and with OWL-ViT. A detector is as sure of its mistakes as of the rest, but two
    looks seldom make the same one.
    """

    is_distinct, one_pass, judge = True, "OneLook", "CloseLook"
    network: FrozenNetwork

    def __init__(self, cfg: CfgNode, vocabulary: Vocabulary, inner: BoxSource) -> None:
        super().__init__(cfg, vocabulary, inner)
        self.network = open_detector(cfg, "CloseLook")
        self._queries = Once(partial(name_queries, self.network.repo, self.labels))

    def forward(self, photos: Photos) -> list[StageOutput]:
        outputs = []
        for image, found in zip(photos.originals, self.examine(photos), strict=True):
            scores = self.scores(found.evidence)
            output = {"boxes": found.boxes, "labels": found.labels, "scores": scores}
            outputs.append(_relative(output, size_of(image)))
        return outputs

    def examine(self, photos: Photos) -> list[fusion.Candidates]:
        sizes = list(map(size_of, photos.originals))
        frames = [windows.whole(size)[0] for size in sizes]
        first = _placed(self.inner(photos), frames)
        people = map(self.people, map(self.selected, first, sizes))
        places = list(map(windows.around_main_people, people, sizes))
        shown = [index for index, place in enumerate(places) if place.any()]
        pictures = [crop(photos.originals[index], places[index]) for index in shown]
        mirrored = [_magnified(picture).flip(2) for picture in pictures]
        # Each of these has its final size already.
        close = self.inner(replace(photos, originals=mirrored, view=lambda picture: picture))
        close = _placed(close, [places[index] for index in shown], mirrored=True)
        opened = self.network([photos.as_rgb(picture) for picture in pictures])
        more = dict(zip(shown, zip(close, opened, strict=True), strict=True))

        examined = []
        for index, (frame, place) in enumerate(zip(frames, places, strict=True)):
            looks = [self._look(frame, first[index])]
            if index in more:
                found, outputs = more[index]
                looks += [self._look(place, found), self._open_look(place, *outputs)]
            else:
                looks += [fusion.Look(place, looks[0].boxes[:0], looks[0].scores[:0])] * 2
            examined.append(fusion.candidates(looks, self.person_label))
        return examined

    def _look(self, window: Tensor, found: StageOutput) -> fusion.Look:
        scores = F.one_hot(found["labels"], len(self.labels)) * found["scores"][:, None]
        return fusion.Look(window, found["boxes"], scores)

    def _open_look(self, window: Tensor, classifiers: Tensor, boxes: Tensor) -> fusion.Look:
        scores = (classifiers.cpu() @ self._queries().T).sigmoid()
        # DETR has labels that name nothing, such as "N/A".
        scores = (scores / SURE_OPEN_SCORE).tanh() * torch.tensor([x != "N/A" for x in self.labels])
        rows = scores.amax(dim=1) >= LEAST_SCORE
        return fusion.Look(window, _in_pixels(boxes.cpu()[rows], window), scores[rows])


@BOX_SOURCE_REGISTRY.register()
class Tiles(Wrapper):
    """
    In a large scene, finds the people tile by tile, and then treats a window around each group of
    them as a photo of its own. Any other photo passes through.
    """

    def __init__(self, cfg: CfgNode, vocabulary: Vocabulary, inner: BoxSource) -> None:
        super().__init__(cfg, vocabulary, inner)
        self.is_distinct = inner.is_distinct

    def forward(self, photos: Photos) -> list[StageOutput]:
        outputs = []
        for image, output in zip(photos.originals, self.inner(photos), strict=True):
            size = size_of(image)
            frame = windows.whole(size)
            found = self.selected(_placed([output], frame)[0], size)
            if windows.is_large_scene(self.people(found), size):
                coarse = self.selected(
                    _joined([found, *self._cover(photos, image, frame[0])]), size
                )
                output = _relative(self._refined(photos, image, coarse), size)
            outputs.append(output)
        return outputs

    def _cover(self, photos: Photos, image: Tensor, region: Tensor) -> list[StageOutput]:
        """The detector's boxes in each tile of a region, and in the tiles of each crowded one."""
        tiles = windows.tiles(_sides(region)) + region[:2].repeat(2)
        covered = []
        for tile, found in zip(tiles, self._look(self.detector, photos, image, tiles), strict=True):
            is_crowded = windows.is_crowded(self.people(found), _sides(tile))
            covered += [found, *(self._cover(photos, image, tile) if is_crowded else [])]
        return covered

    def _refined(self, photos: Photos, image: Tensor, coarse: StageOutput) -> StageOutput:
        if not len(people := self.people(coarse)):
            return coarse
        planned = windows.plan_windows(people, size_of(image))
        frame = windows.whole(size_of(image))[0]
        is_seen = (~windows.is_cut(coarse["boxes"][:, None], planned, frame)).any(dim=1)
        coarse["scores"] = coarse["scores"] * torch.where(is_seen, COARSE_WEIGHT, 1.0)
        return _joined([coarse, *self._look(self.inner, photos, image, planned)])

    def _look(
        self, source: BoxSource, photos: Photos, image: Tensor, places: Tensor
    ) -> list[StageOutput]:
        """The whole things that `source` finds in each of (N, 4) windows."""
        frame, looks = windows.whole(size_of(image))[0], []
        for place in places:
            (found,) = _placed(source(photos.showing([crop(image, place)])), [place])
            found = _rows(found, ~windows.is_cut(found["boxes"], place, frame))
            looks.append(self.selected(found, size_of(image)))
        return looks


def open_detector(cfg: CfgNode, user: str) -> FrozenNetwork:
    if not cfg.MODEL.HOI.OPEN_DETECTOR:
        raise HOIError(f"{user} needs an OWL-ViT in MODEL.HOI.OPEN_DETECTOR.")
    return open_network(cfg.MODEL.HOI.OPEN_DETECTOR)


def _sides(window: Tensor) -> tuple[int, int]:
    width, height = (window[2:] - window[:2]).long().tolist()
    return width, height


def _magnified(picture: Tensor) -> Tensor:
    """At a fixed area. Coarse steps keep down the number of shapes, which each need kernels."""
    sides = torch.tensor(picture.shape[1:]).float()
    sides = (sides * CLOSE_SIDE / sides.prod().sqrt()).clamp(CLOSE_SIDE / 2, CLOSE_SIDE * 2)
    return resize(picture, (32 * (sides / 32).round()).long().tolist())


def _rows(found: StageOutput, rows: Tensor) -> StageOutput:
    return {key: column[rows] for key, column in found.items()}


def _joined(parts: Sequence[StageOutput]) -> StageOutput:
    return {key: torch.cat([part[key] for part in parts]) for key in parts[0]}


def _in_pixels(boxes: Tensor, window: Tensor) -> Tensor:
    return boxes.clamp(0, 1) * (window[2:] - window[:2]).repeat(2) + window[:2].repeat(2)


def _placed(
    outputs: Sequence[StageOutput], places: Sequence[Tensor] | Tensor, mirrored: bool = False
) -> list[StageOutput]:
    """From boxes in 0..1 of each window to the photo's pixels."""
    placed = []
    for output, place in zip(outputs, places, strict=True):
        found = {key: output[key].cpu() for key in ("boxes", "labels", "scores")}
        boxes = found["boxes"]
        if mirrored:
            boxes = torch.stack([1 - boxes[:, 2], boxes[:, 1], 1 - boxes[:, 0], boxes[:, 3]], dim=1)
        found["boxes"] = _in_pixels(boxes, place)
        placed.append(_rows(found, found["scores"] >= LEAST_SCORE))
    return placed


def _relative(found: StageOutput, size: tuple[int, int]) -> StageOutput:
    # A batch needs a row to pad, and a score of zero marks one as absent.
    found = _joined([found, {k: v.new_zeros(1, *v.shape[1:]) for k, v in found.items()}])
    return found | {"boxes": found["boxes"] / torch.tensor(size).repeat(2)}

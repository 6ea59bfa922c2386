"""HOI-A's submission: the layout of its annotations, under other keys and with scores."""

import msgspec

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.builtin import hoia_vocabulary
from hoi_d2.data.formats.building import Name, NamedRecords
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.data.formats.ppdm import drop_unscored_verbs
from hoi_d2.data.formats.ppdm_layout import Instance, Interaction, category
from hoi_d2.data.formats.writing import write_json
from hoi_d2.evaluation.alignment import Alignment
from hoi_d2.files import PathLike
from hoi_d2.structures import HOIRecord


class _Scored(Interaction, kw_only=True):
    score: float


class _Photo(msgspec.Struct):
    file_name: Name
    predictions: list[Instance]
    hoi_prediction: list[_Scored]


def read_hoia(file: DataFile, annotations: Annotations) -> list[HOIRecord]:
    vocabulary = hoia_vocabulary()
    if annotations.vocabulary != vocabulary:
        raise file.error(f"`hoi_prediction` files are for HOI-A, and {annotations.source} is not")
    photos: list[tuple[str, _Photo]] = file.entries(_Photo, file.outline)
    drop_unscored_verbs(file, [photo.hoi_prediction for _, photo in photos])
    # An unknown id becomes a name of its own, which scoring reports if an interaction uses it.
    names: dict[int | str, str] = dict(enumerate(vocabulary.objects, 1))
    named = NamedRecords(file)
    for where, photo in photos:
        items = photo.hoi_prediction
        with file.record(where):
            named.add(
                where,
                [names.get(id, f"category_id {id}") for id in map(category, photo.predictions)],
                [vocabulary.actions[int(item.category_id) - 1] for item in items],
                file_name=photo.file_name,
                boxes=[box.bbox for box in photo.predictions],
                subjects=[item.subject_id for item in items],
                objects=[item.object_id for item in items],
                scores=[item.score for item in items],
            )
    return named.finish()[0]


def write_hoia(path: PathLike, alignment: Alignment) -> None:
    """A name that HOI-A lacks gets the id 0, which its evaluator matches with nothing."""
    photos = []
    for truth, found in zip(alignment.truth, alignment.found, strict=True):
        classes, actions = found.vocabulary.ids_in(hoia_vocabulary())
        boxes = map(Instance, found.boxes.tolist(), (classes[found.classes] + 1).tolist())
        scores = [] if found.scores is None else found.scores.tolist()
        ids = found.subjects.tolist(), found.objects.tolist(), (actions[found.actions] + 1).tolist()
        items = [_Scored(*row, score=score) for *row, score in zip(*ids, scores, strict=True)]
        photos.append(_Photo(truth.file_name, list(boxes), items))
    write_json(path, photos)

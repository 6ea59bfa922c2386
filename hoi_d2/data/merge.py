"""Merging repeated boxes. HICO-DET has a separate box of a person for each of their actions."""

import numpy as np

from hoi_d2.structures import NO_OBJECT, HOIRecord, pairwise_iou

MERGE_IOU = 0.5


def merge_repeated_boxes(record: HOIRecord) -> HOIRecord:
    """
    Replace each cluster of overlapping boxes of one class by its mean. Never use the result as
    evaluation ground truth: the protocol matches each class against its own boxes.
    """
    overlaps = pairwise_iou(record.boxes, record.boxes)
    same = (overlaps >= MERGE_IOU) & (record.classes[:, None] == record.classes)
    visible = record.objects != NO_OBJECT
    subjects, objects = record.subjects[visible], record.objects[visible]
    np.fill_diagonal(same, True)

    cluster = np.full(len(record.boxes), -1)
    seeds: list[int] = []
    for row in np.argsort(-(overlaps * same).sum(axis=1), kind="stable"):
        if cluster[row] < 0:
            joining = same[row] & (cluster < 0)
            # The two ends of an interaction are different people, however much they overlap.
            clash = joining[subjects] & joining[objects]
            joining[np.where(objects == row, subjects, objects)[clash]] = False
            joining[row] = True
            cluster[joining] = len(seeds)
            seeds.append(row)
    members = cluster == np.arange(len(seeds))[:, None]

    cluster = np.append(cluster, NO_OBJECT)
    rows = np.stack([cluster[record.subjects], cluster[record.objects], record.actions], axis=1)
    rows = np.array(sorted(set(map(tuple, rows.tolist())))).reshape(-1, 3)
    return record.replace(
        boxes=members @ record.boxes / members.sum(axis=1, keepdims=True),
        classes=record.classes[seeds],
        unlabelled=None if record.unlabelled is None else record.unlabelled[seeds],
        subjects=rows[:, 0],
        objects=rows[:, 1],
        actions=rows[:, 2],
    )

"""Holding out a part of a user's annotations."""

from collections import Counter

import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.errors import HOIError


def split_annotations(
    annotations: Annotations, share: float, seed: int
) -> tuple[Annotations, Annotations]:
    """Training and validation parts. At least half of each verb's photos stay in training."""
    records = annotations.records
    verbs = [set(record.actions.tolist()) for record in records]
    spare = {verb: n // 2 for verb, n in Counter(v for found in verbs for v in found).items()}
    order = np.random.default_rng(seed).permutation(len(records)).tolist()
    held: set[int] = set()
    # Photos with interactions are drawn separately, so that the validation part has some.
    for positive in (True, False):
        candidates = [index for index in order if bool(verbs[index]) == positive]
        wanted = len(held) + max(round(share * len(candidates)), positive)
        for index in candidates:
            if len(held) < wanted and all(spare[verb] for verb in verbs[index]):
                held.add(index)
                spare |= {verb: spare[verb] - 1 for verb in verbs[index]}
        if not held:
            raise HOIError(
                f"{annotations.source} has too few interactions to hold some out for validation. "
                "Label each verb in several photos."
            )
    return (
        annotations.replace(records=[r for i, r in enumerate(records) if i not in held]),
        annotations.replace(records=[records[index] for index in sorted(held)]),
    )

"""Two riders, each on their own bicycle: a product of node scores cannot tell who is on which."""

import numpy as np
import tiny
import torch
from detectron2.modeling import build_model

from hoi_d2 import HOIRecord
from hoi_d2.data.builtin import hico_vocabulary
from hoi_d2.structures.interactions import target_instances

HICO = hico_vocabulary()
RIDE = HICO.find_action("ride")


def two_riders(random):
    lefts = random.permutation([random.uniform(0, 200), random.uniform(260, 460)])
    tops = random.uniform(0, 150, 2)
    people = np.stack([lefts + 30, tops, lefts + 110, tops + 200], axis=1)
    bicycles = np.stack([lefts, tops + 100, lefts + 150, tops + 260], axis=1)
    record = HOIRecord(
        vocabulary=HICO,
        width=640,
        height=480,
        boxes=np.concatenate([people, bicycles]) + random.normal(0, 6, (4, 4)),
        classes=[HICO.person] * 2 + [HICO.find_object("bicycle")] * 2,
        subjects=[0, 1],
        objects=[2, 3],
        actions=[RIDE] * 2,
    )
    return {"instances": target_instances(record), "boxes": record, "width": 640, "height": 480}


def test_the_edge_model_gives_each_rider_the_right_bicycle(networks):
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    model = build_model(tiny.edge_config(networks, "MODEL.HOI.VOCABULARY", "hico"))
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(120):
        optimizer.zero_grad()
        sum(model([two_riders(random) for _ in range(8)]).values()).backward()
        optimizer.step()
    with torch.no_grad():
        outputs = model.eval()([two_riders(random) for _ in range(100)])
    believed = [output["hoi"].above(0.5) for output in outputs]
    right = [
        sorted(zip(r.subjects, r.objects, r.actions, strict=True)) == [(0, 2, RIDE), (1, 3, RIDE)]
        for r in believed
    ]
    assert np.mean(right) >= 0.98

"""Other forms of a loaded model, for phrases or for one pass, which share its frozen networks."""

from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode

from hoi_d2.data.phrases import Phrase, phrase_vocabulary, read_phrases
from hoi_d2.errors import HOIError
from hoi_d2.inference.weights import adapt_weights, assign_weights
from hoi_d2.modeling import HOIRCNN
from hoi_d2.modeling.phrases.scorer import PhraseScorer
from hoi_d2.modeling.pretrained.frozen import FrozenNetwork
from hoi_d2.modeling.stage import Stage
from hoi_d2.runtime.runners import accelerate, suits_bfloat16


class Variants:
    def __init__(self, trained: HOIRCNN, exact: bool) -> None:
        self.trained = trained
        trained.is_rounding = not exact and suits_bfloat16(trained.backbone, trained.device)
        self._networks: dict[object, FrozenNetwork] = {}
        self._share_networks(trained)

    def read(self, phrases: str | Sequence[str]) -> list[Phrase]:
        trained = self.trained
        if not trained.roi_heads.regions:
            raise HOIError("This model was built without phrases, so it knows only its own verbs.")
        return read_phrases(phrases, trained.vocabulary, trained.box_source.unknown_objects)

    def build(self, cfg: CfgNode, phrases: Sequence[Phrase]) -> HOIRCNN:
        trained, cfg = self.trained, cfg.clone()
        hoi, known, unfindable = (
            cfg.MODEL.HOI,
            trained.vocabulary,
            trained.box_source.unknown_objects,
        )
        hoi.NEW_PARTS = ()
        if phrases:
            hoi.FEATURES.CROPS, hoi.FEATURES.FAST_SIZE = hoi.BOXES.MAX_PEOPLE, 0
        weights = {name: tensor.cpu() for name, tensor in trained.state_dict().items()}
        if phrases and not hoi.OPEN_DETECTOR:
            _check_objects(phrases, sorted(set(known.objects) - set(unfindable)))
            model = type(trained)(cfg, phrase_vocabulary(phrases, known))
            # The same graph as in training, so that a phrase's score does not depend on the others.
            model.roi_heads.build_graph = trained.roi_heads.build_graph
            weights = adapt_weights(model, weights, known)
        else:
            model = type(trained)(cfg, known)
        assign_weights(model, weights, "The model")
        if phrases and hoi.OPEN_DETECTOR:
            regions: Any = model.roi_heads.regions
            model.phrases = PhraseScorer(phrases, known, unfindable, regions, hoi.OPEN_DETECTOR)
        self._share_networks(model)
        model.is_rounding = trained.is_rounding
        accelerate(model, trained.device, hoi.EXACT)
        return model.to(trained.device).eval()

    def _share_networks(self, model: HOIRCNN) -> None:
        for stage in model.modules():
            if isinstance(stage, Stage) and (network := stage.network):
                key = network.repo, network.build, network.size
                stage.network = self._networks.setdefault(key, network)


def _check_objects(phrases: Sequence[Phrase], findable: Sequence[str]) -> None:
    for phrase in phrases:
        if phrase.object not in findable and phrase.trained is None:
            raise HOIError(
                f"{phrase.text!r} names no object that this model finds: {', '.join(findable)}. "
                "The models hico and vcoco, and those trained from them, take any phrase."
            )

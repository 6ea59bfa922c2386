"""Combinations of verb and object as English phrases, and their SigLIP text embeddings."""

import logging
import re
from collections.abc import Sequence
from itertools import batched

import torch
from torch import Tensor
from torch.nn import functional as F

from hoi_d2.data.cache import TensorCache
from hoi_d2.data.translate import spoken_verb
from hoi_d2.modeling.pretrained.hub import fetch_folder, load_transformers, weights_digest
from hoi_d2.structures import NO_INTERACTION, Action, Vocabulary, name_key

logger = logging.getLogger(__name__)

PHRASES_PER_BATCH = 32


def gerund(verb: str) -> str:
    """The -ing form of a regular English verb."""
    if verb.endswith("ing") and re.search("[aeiouy]", verb[:-3]):
        return verb
    if verb.endswith("ie"):
        return f"{verb[:-2]}ying"
    if re.search("[^eoy]e$", verb) and len(verb) > 2:
        return f"{verb[:-1]}ing"
    if re.fullmatch("[^aeiou]*[aeiou][^aeiouwxy]", verb):
        return f"{verb}{verb[-1]}ing"
    return f"{verb}ing"


def phrase(action: Action, object_name: str | None) -> str:
    """A caption for a combination."""
    noun = name_key(object_name or "").replace("_", " ")
    if noun and noun not in ("skis", "scissors"):
        noun = f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"
    if name_key(action.verb) == NO_INTERACTION:
        return f"a photo of a person and {noun}" if noun else "a photo of a person"
    verb, *particles = spoken_verb(action).split()
    words = [gerund(verb), *particles, noun] if noun else [gerund(verb)]
    return " ".join(["a photo of a person", *words])


def embed_texts(repo: str, texts: Sequence[str]) -> Tensor:
    """(len(texts), C) unit vectors. Each is stored, so the text tower loads only for new texts."""
    cache = TensorCache("phrases", weights_digest(repo))
    known = {text: entry["vector"] for text in texts if (entry := cache.get(text))}
    if missing := [text for text in dict.fromkeys(texts) if text not in known]:
        from transformers import AutoTokenizer

        logger.info("Embedding %d phrases with %s", len(missing), repo)
        # Loading draws random numbers, and a run must not depend on what was stored already.
        with torch.random.fork_rng(devices=[]):
            tower = load_transformers("SiglipTextModel", repo)
        tokenizer = AutoTokenizer.from_pretrained(
            fetch_folder(repo, "tokenizer.json", "tokenizer_config.json"), trust_remote_code=False
        )
        length = tower.config.max_position_embeddings  # type: ignore[union-attr]
        for batch in map(list, batched(missing, PHRASES_PER_BATCH, strict=False)):
            # SigLIP was trained on padded text, and reads its answer from the last position.
            tokens = tokenizer(
                batch, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
            )
            vectors = F.normalize(tower(input_ids=tokens["input_ids"]).pooler_output, dim=1)
            for text, vector in zip(batch, vectors, strict=True):
                known[text] = vector
                cache.store(text, {"vector": vector})
    return torch.stack([known[text] for text in texts])


def embed_combinations(
    repo: str, vocabulary: Vocabulary, combinations: Sequence[tuple[int, int]]
) -> Tensor:
    """(len(combinations), C) unit vectors for the captions of (action, object class) pairs."""
    names = [*vocabulary.objects, None]  # `NO_OBJECT` indexes the last.
    texts = [phrase(vocabulary.actions[action], names[row]) for action, row in combinations]
    return embed_texts(repo, texts)

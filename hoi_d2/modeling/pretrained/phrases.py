"""Combinations of verb and object as English phrases, and their SigLIP text embeddings."""

import hashlib
import logging
import re
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from hoi_d2.data.translate import spoken_verb
from hoi_d2.files import atomic_path, cache_dir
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


def embed_texts(source: str, texts: Sequence[str]) -> Tensor:
    """(len(texts), C) unit vectors. Each is stored, so the text tower loads only for new texts."""
    folder = cache_dir() / "phrases" / weights_digest(source)[:16]
    paths = {text: folder / f"{hashlib.sha256(text.encode()).hexdigest()}.npy" for text in texts}
    if missing := [text for text, path in paths.items() if not path.exists()]:
        from transformers import AutoTokenizer

        logger.info("Embedding %d phrases with %s", len(missing), source)
        # Loading draws random numbers, and a run must not depend on what was stored already.
        with torch.random.fork_rng(devices=[]):
            tower = load_transformers("SiglipTextModel", source)
        tokenizer = AutoTokenizer.from_pretrained(
            fetch_folder(source, "tokenizer.json", "tokenizer_config.json"), trust_remote_code=False
        )
        length = tower.config.max_position_embeddings  # type: ignore[union-attr]
        for start in range(0, len(missing), PHRASES_PER_BATCH):
            batch = missing[start : start + PHRASES_PER_BATCH]
            # SigLIP was trained on padded text, and reads its answer from the last position.
            tokens = tokenizer(
                batch, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
            )
            vectors = F.normalize(tower(input_ids=tokens["input_ids"]).pooler_output, dim=1)
            for text, vector in zip(batch, vectors, strict=True):
                with atomic_path(paths[text]) as path:
                    np.save(path, vector.numpy())
    return torch.from_numpy(np.stack([np.load(paths[text]) for text in texts]))


def embed_combinations(
    source: str, vocabulary: Vocabulary, combinations: Sequence[tuple[int, int]]
) -> Tensor:
    """(len(combinations), C) unit vectors for the captions of (action, object class) pairs."""
    names = [*vocabulary.objects, None]  # `NO_OBJECT` indexes the last.
    texts = [phrase(vocabulary.actions[action], names[row]) for action, row in combinations]
    return embed_texts(source, texts)

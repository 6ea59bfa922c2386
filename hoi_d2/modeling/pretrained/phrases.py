"""Combinations of verb and object as English phrases, and the embeddings of texts."""

import logging
import threading
from collections.abc import Callable, Sequence
from itertools import batched
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hoi_d2.data.cache import TensorCache
from hoi_d2.data.english import gerund
from hoi_d2.data.translate import spoken_verb
from hoi_d2.modeling.pretrained.frozen import Once
from hoi_d2.modeling.pretrained.hub import fetch_folder, load_transformers, weights_digest
from hoi_d2.modeling.pretrained.networks import is_siglip
from hoi_d2.structures import NO_INTERACTION, Action, Vocabulary, name_key

logger = logging.getLogger(__name__)

PHRASES_PER_BATCH = 32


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


@Once
def _text_tower(repo: str) -> Callable[[list[str]], Tensor]:
    """The text side of a SigLIP or an OWL-ViT. It stays loaded, for the next new phrase."""
    from transformers import AutoTokenizer

    project: Any
    if is_siglip(repo):
        tower: Any = load_transformers("SiglipTextModel", repo)
        project, files = nn.Identity(), ["tokenizer.json"]
    else:
        model: Any = load_transformers("OwlViTModel", repo)
        tower, project = model.text_model, model.text_projection
        files = ["vocab.json", "merges.txt", "special_tokens_map.json"]
    folder = fetch_folder(repo, "tokenizer_config.json", *files)
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    # SigLIP was trained on padded text, and reads its answer from the last position.
    padding = {"padding": "max_length", "max_length": tower.config.max_position_embeddings}

    lock = threading.Lock()

    def embed(texts: list[str]) -> Tensor:
        with lock:  # A tokenizer refuses a second thread.
            tokens = tokenizer(texts, **padding, truncation=True, return_tensors="pt")
        return project(tower(input_ids=tokens["input_ids"]).pooler_output)

    return embed


def embed_texts(repo: str, texts: Sequence[str]) -> Tensor:
    """(len(texts), C) unit vectors. Each is stored, so the text tower loads only for new texts."""
    cache = TensorCache("phrases", weights_digest(repo))
    known = {text: entry["vector"] for text in texts if (entry := cache.get(text))}
    if missing := [text for text in dict.fromkeys(texts) if text not in known]:
        logger.info("Embedding %d phrases with %s", len(missing), repo)
        # Loading draws random numbers, and a run must not depend on what was stored already.
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
            embed = _text_tower(repo)
        for batch in map(list, batched(missing, PHRASES_PER_BATCH, strict=False)):
            vectors = F.normalize(embed(batch), dim=1)
            for text, vector in zip(batch, vectors, strict=True):
                known[text] = vector
                cache.store(text, {"vector": vector})
    return torch.stack([known[text] for text in texts])


def embed_wordings(repo: str, pairs: Sequence[tuple[str, str]]) -> Tensor:
    """(len(pairs), C) unit vectors, each the mean of two wordings of one thing."""
    texts = [text for pair in pairs for text in pair]
    return F.normalize(embed_texts(repo, texts).unflatten(0, (-1, 2)).mean(dim=1))


def embed_combinations(
    repo: str, vocabulary: Vocabulary, combinations: Sequence[tuple[int, int]]
) -> Tensor:
    """(len(combinations), C) unit vectors for the captions of (action, object class) pairs."""
    names = [*vocabulary.objects, None]  # `NO_OBJECT` indexes the last.
    texts = [phrase(vocabulary.actions[action], names[row]) for action, row in combinations]
    return embed_texts(repo, texts)

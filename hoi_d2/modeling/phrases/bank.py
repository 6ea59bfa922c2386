"""The fixed phrases that any other is measured against, and the weights of a phrase's evidence."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from hoi_d2.data.english import Clause
from hoi_d2.files import write_atomically
from hoi_d2.modeling.pretrained.hub import weights_digest
from hoi_d2.modeling.pretrained.phrases import embed_wordings

BANK_FILE = Path(__file__).with_name("bank.safetensors")


def embed_clauses(repo: str, clauses: Sequence[Clause]) -> Tensor:
    return embed_wordings(repo, [(clause.caption(), clause.keywords()) for clause in clauses])


@dataclass
class Bank:
    """
    Attributes:
        embeddings: (len(clauses), C) from the SigLIP that is in use.
        weights: (2, evidence) for people without a crop and with one.
    """

    clauses: Sequence[Clause]
    embeddings: Tensor
    weights: Tensor

    @classmethod
    def load(cls, repo: str) -> Self:
        """The file has the embeddings of one SigLIP. Those of another take minutes, once."""
        with safe_open(BANK_FILE, "pt") as file:
            notes, weights = file.metadata(), file.get_tensor("weights")
            clauses = [Clause(*fields) for fields in json.loads(notes["clauses"])]
            if notes["network"] == weights_digest(repo):
                return cls(clauses, file.get_tensor("embeddings").float(), weights)
        return cls(clauses, embed_clauses(repo, clauses), weights)

    def save(self, repo: str) -> None:
        notes = {"network": weights_digest(repo), "clauses": json.dumps(self.clauses)}
        tensors = {"embeddings": self.embeddings.to(torch.float16), "weights": self.weights}
        write_atomically(BANK_FILE, save(tensors, notes))

"""SigLIP's embedding of a box, and action logits from it."""

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional as F

from hoi_d2.modeling.graph import Nodes
from hoi_d2.modeling.head.feature_maps import FeatureMaps, multiply_per_image
from hoi_d2.modeling.head.graph_networks import NodeBatchNorm
from hoi_d2.modeling.pretrained.hub import WEIGHTS_FILE, fetch, fetch_json

_PREFIX = "vision_model.head."
# Cosine similarities differ by hundredths, and logits by whole numbers.
SIMILARITY_SCALE = 30.0
COVERAGE_RESOLUTION = 16  # This is fine enough to touch every cell under a box.


class RegionEmbedder(nn.Module):
    """
    SigLIP's frozen attention-pooling head, restricted to the cells under a box. It is read
    straight from the weights file, because importing transformers takes seconds.
    """

    def __init__(self, repo: str) -> None:
        super().__init__()
        config = fetch_json(repo, "config.json")
        self.repo = repo
        self.num_heads = config["vision_config"].get("num_attention_heads", 12)
        with safe_open(fetch(repo, WEIGHTS_FILE), "pt") as file:
            for key in file.keys():  # noqa: SIM118
                if key.startswith(_PREFIX):
                    name = key.removeprefix(_PREFIX).replace(".", "_")
                    self.register_buffer(name, file.get_tensor(key).float(), persistent=False)
        self.width = self.get_buffer("probe").shape[-1]

    def _linear(self, name: str, inputs: Tensor) -> Tensor:
        return F.linear(inputs, self.get_buffer(f"{name}_weight"), self.get_buffer(f"{name}_bias"))

    def forward(self, nodes: Nodes, maps: FeatureMaps) -> Tensor:
        """(N, C) unit vectors for the nodes' boxes."""
        coverage = maps.box_weights(nodes, nodes.boxes, COVERAGE_RESOLUTION)
        logits = self._logits(maps.tokens)[nodes.image] + coverage.clamp(min=1e-12).log()[:, None]
        return self._embed(multiply_per_image(logits.softmax(dim=2), nodes, maps.tokens))

    def people(self, humans: Nodes, maps: FeatureMaps) -> tuple[Tensor, Tensor]:
        """As `forward`, but of each person's crop if there is one, which the (N,) flags say."""
        embeddings, has_crop = self(humans, maps), torch.zeros_like(humans.image)
        if maps.crops is None:
            return embeddings, has_crop
        rows, crops = maps.crops_of(humans)
        return embeddings.index_copy(0, rows, crops), has_crop.index_fill(0, rows, 1)

    def whole(self, tokens: Tensor) -> Tensor:
        """SigLIP's own (B, C) unit vectors for the (B, cells, C) tokens of whole pictures."""
        return self._embed(self._logits(tokens).softmax(dim=2) @ tokens)

    def _projection(self, part: int) -> tuple[Tensor, Tensor]:
        """The weight and bias of each head's queries (0), keys (1) or values (2)."""
        per_head = 3, self.num_heads, -1
        weights = self.get_buffer("attention_in_proj_weight").view(*per_head, self.width)
        return weights[part], self.get_buffer("attention_in_proj_bias").view(per_head)[part]

    def _logits(self, tokens: Tensor) -> Tensor:
        """(B, heads, cells)"""
        (queries, query_bias), (keys, _) = self._projection(0), self._projection(1)
        # The query is one fixed vector, so each head scores cells with a fixed linear map.
        query = queries @ self.get_buffer("probe").flatten() + query_bias
        scorers = (query[:, :, None] * keys).sum(dim=1) / (self.width / self.num_heads) ** 0.5
        return (tokens @ scorers.T).transpose(1, 2).float()

    def _embed(self, pooled: Tensor) -> Tensor:
        """From the (N, heads, C) tokens that each head pooled."""
        values, value_bias = self._projection(2)
        pooled = (pooled.transpose(0, 1) @ values.transpose(1, 2)).transpose(0, 1) + value_bias
        pooled = self._linear("attention_out_proj", pooled.flatten(1))
        scale, shift = self.get_buffer("layernorm_weight"), self.get_buffer("layernorm_bias")
        hidden = self._linear("mlp_fc1", F.layer_norm(pooled, (self.width,), scale, shift, 1e-6))
        embeddings = pooled + self._linear("mlp_fc2", F.gelu(hidden, approximate="tanh"))
        return F.normalize(embeddings.float(), dim=1)


class RegionEvidence(nn.Module):
    """
    Logits from the embedding of one end of a pair. Part comes from its likeness to each phrase,
    which needs no examples, and part from linear probes, which start at zero.
    """

    def __init__(self, width: int, num_actions: int) -> None:
        super().__init__()
        self.standardize = NodeBatchNorm(width, affine=False, momentum=None)
        self.phrase_weight = nn.Parameter(torch.tensor(0.5))
        self.action_probes = nn.Parameter(torch.zeros(num_actions, width))
        self.shared_probe = nn.Parameter(torch.zeros(1, width))
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, embeddings: Tensor, phrases: Tensor) -> tuple[Tensor, Tensor]:
        """From (N, C) and (K, C) unit vectors to (N, A) and (N, K) logits."""
        probes = self.action_probes + self.shared_probe
        by_action = self.standardize(embeddings) @ probes.T + self.bias
        # Without centring, a phrase that is similar to all photos would score high on all of them.
        likeness = (embeddings - self.standardize.get_buffer("running_mean")) @ phrases.float().T
        return by_action, SIMILARITY_SCALE * self.phrase_weight * likeness

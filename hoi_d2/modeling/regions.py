"""SigLIP's embedding of a box: its attention-pooling head, restricted to the cells under the box."""

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional as F

from hoi_d2.errors import HOIError
from hoi_d2.modeling.feature_maps import FeatureMaps, multiply_per_image
from hoi_d2.modeling.graph import Nodes
from hoi_d2.modeling.pretrained import WEIGHTS_FILE, fetch, fetch_json

_PREFIX = "vision_model.head."


class RegionEmbedder(nn.Module):
    """Frozen, and read straight from the weights file: importing transformers takes seconds."""

    def __init__(self, source: str) -> None:
        super().__init__()
        config = fetch_json(source, "config.json")
        if config.get("model_type") != "siglip":
            raise HOIError(
                f"Phrases need a SigLIP backbone, which {source} is not. "
                "Set MODEL.HOI.SCORER.PHRASES to False."
            )
        self.num_heads = config["vision_config"].get("num_attention_heads", 12)
        with safe_open(fetch(source, WEIGHTS_FILE), "pt") as file:
            for key in file.keys():  # noqa: SIM118
                if key.startswith(_PREFIX):
                    name = key.removeprefix(_PREFIX).replace(".", "_")
                    self.register_buffer(name, file.get_tensor(key).float(), persistent=False)
        self.width = self.get_buffer("probe").shape[-1]

    def _linear(self, name: str, inputs: Tensor) -> Tensor:
        return F.linear(inputs, self.get_buffer(f"{name}_weight"), self.get_buffer(f"{name}_bias"))

    def forward(self, nodes: Nodes, boxes: Tensor, maps: FeatureMaps) -> Tensor:
        """(N, C) unit vectors for (N, 4) boxes in the photos of `nodes`."""
        per_head = 3, self.num_heads, -1
        queries, keys, values = self.get_buffer("attention_in_proj_weight").view(
            *per_head, self.width
        )
        query_bias, _, value_bias = self.get_buffer("attention_in_proj_bias").view(per_head)
        # The query is one fixed vector, so each head scores cells with a fixed linear map.
        query = queries @ self.get_buffer("probe").flatten() + query_bias
        scorers = (query[:, :, None] * keys).sum(dim=1) / query.shape[1] ** 0.5
        logits = (maps.tokens @ scorers.T).transpose(1, 2)[nodes.image]
        coverage = maps.box_weights(nodes, boxes, resolution=maps.values.shape[1])
        attention = (logits.float() + coverage.clamp(min=1e-30).log()[:, None]).softmax(dim=2)

        pooled = multiply_per_image(attention, nodes, maps.tokens)
        pooled = (pooled.transpose(0, 1) @ values.transpose(1, 2)).transpose(0, 1) + value_bias
        pooled = self._linear("attention_out_proj", pooled.flatten(1))
        scale, shift = self.get_buffer("layernorm_weight"), self.get_buffer("layernorm_bias")
        hidden = self._linear("mlp_fc1", F.layer_norm(pooled, (self.width,), scale, shift, 1e-6))
        embeddings = pooled + self._linear("mlp_fc2", F.gelu(hidden, approximate="tanh"))
        return F.normalize(embeddings.to(torch.float32), dim=1)

"""The parts of a model that a config chooses by name. docs/architecture.md has their contracts."""

from typing import Any

from fvcore.common.registry import Registry

from hoi_d2.errors import HOIError

BOX_SOURCE_REGISTRY = Registry("BOX_SOURCE")
FEATURE_SOURCE_REGISTRY = Registry("FEATURE_SOURCE")
ENCODER_REGISTRY = Registry("ENCODER")
GRAPH_NETWORK_REGISTRY = Registry("GRAPH_NETWORK")
SCORER_REGISTRY = Registry("SCORER")
LOSS_REGISTRY = Registry("LOSS")


def get_part(registry: Registry, name: str) -> Any:
    if name not in registry:
        known = ", ".join(sorted(known for known, _ in registry))
        raise HOIError(
            f"The config names the unknown part {name!r}. Load the module that registers it with "
            f"--plugin, or choose from: {known}."
        )
    return registry.get(name)

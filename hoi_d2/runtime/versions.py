"""The software whose upgrade makes converted networks and stored features stale."""

from importlib.metadata import version

from hoi_d2 import __version__


def library_versions() -> list[str]:
    return [__version__, *map(version, ("openvino", "torch", "transformers", "timm"))]

"""The shipped models and the packaged configs, for Detectron2's own tools."""

from hoi_d2.environment import require_detectron2

require_detectron2()

from hoi_d2.model_zoo.zoo import get_config, get_config_file

__all__ = ["get_config", "get_config_file"]

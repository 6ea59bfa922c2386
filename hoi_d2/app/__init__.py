"""The web page for trying a model."""

from hoi_d2.environment import require_extra

require_extra("app", "gradio")

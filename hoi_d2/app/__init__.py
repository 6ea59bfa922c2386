"""The web page for trying a model, and the HTTP interface."""

from hoi_d2.environment import require_extra

require_extra("app", "gradio", "fastapi_offline")

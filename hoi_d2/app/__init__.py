"""The web page for trying a model."""

from importlib.util import find_spec

from hoi_d2.errors import HOIError

if not find_spec("gradio"):
    raise HOIError('The page needs Gradio. In the checkout, run: pip install ".[app]"')

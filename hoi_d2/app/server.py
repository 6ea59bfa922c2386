"""Serving the page to this machine alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from hoi_d2.app.page import Page
from hoi_d2.errors import HOIError

if TYPE_CHECKING:
    from hoi_d2.inference.predictor import HOIPredictor

MAX_UPLOAD = "2gb"


@contextmanager
def serve(predictor: "HOIPredictor", port: int | None = None) -> Iterator[str]:
    """
    Run the page in a background thread, and yield its address. Uploads and results are deleted
    when the block ends.

    Args:
        port: None takes the first free one from 7860.
    """
    with TemporaryDirectory(prefix="hoi_d2-") as uploads:
        # Gradio has no arguments for these two, and its default folder is shared by all users.
        os.environ.update(GRADIO_TEMP_DIR=uploads, GRADIO_ANALYTICS_ENABLED="False")
        blocks = Page(predictor).blocks
        try:
            yield _launch(blocks, port)
        finally:
            blocks.close(verbose=False)


def _launch(blocks: gr.Blocks, port: int | None) -> str:
    # A web site could otherwise reach the page by pointing its own name at this machine.
    local_names = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    try:
        # Each setting that an environment variable could turn on is turned off by name.
        _, address, _ = blocks.launch(
            server_name="127.0.0.1",
            server_port=port,
            share=False,
            ssr_mode=False,
            mcp_server=False,
            run_history=False,
            enable_monitoring=False,
            app_kwargs={"middleware": [local_names]},
            max_file_size=MAX_UPLOAD,
            # Gradio's themes may fetch their fonts from Google.
            theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
            footer_links=[],
            prevent_thread_lock=True,
            quiet=True,
        )
    except OSError as error:
        raise HOIError(f"Cannot serve on port {port or 7860}. Choose another --port.") from error
    return address

"""Serving the page to this machine alone."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from hoi_d2.environment import variable
from hoi_d2.errors import HOIError

if TYPE_CHECKING:
    import gradio as gr

    from hoi_d2.inference.predictor import HOIPredictor

MAX_UPLOAD = "2gb"


@contextmanager
def serve(
    predictor: "HOIPredictor", port: int | None = None, folders: Sequence[Path] = ()
) -> Iterator[str]:
    """
    Run the page in a background thread, and yield its address. Uploads and results are deleted
    when the block ends.

    Args:
        port: None takes the first free one from 7860.
        folders: what the page may search. With none, that is the working directory.
    """
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="hoi_d2-"))
        # Results and half-finished uploads are temporary files, so they go into the folder too.
        stack.callback(setattr, tempfile, "tempdir", tempfile.tempdir)
        tempfile.tempdir = folder
        stack.enter_context(variable("GRADIO_TEMP_DIR", os.path.join(folder, "gradio")))
        # Gradio fails on a SOCKS proxy at import, and calls its own server through any proxy at
        # launch. Afterwards the proxy is needed again, since phrases may download a network.
        with variable("no_proxy", "*"):
            from hoi_d2.app.page import STYLE, Page

            page = Page(predictor, folders or [Path.cwd()])
            stack.callback(page.close)
            address = _launch(page.blocks, port, STYLE)
        yield address


def _launch(blocks: "gr.Blocks", port: int | None, style: str) -> str:
    from gradio import themes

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
            theme=themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
            css=style,
            footer_links=[],
            prevent_thread_lock=True,
            quiet=True,
        )
    except OSError as error:
        raise HOIError(f"Cannot serve on port {port or 7860}. Choose another --port.") from error
    return address

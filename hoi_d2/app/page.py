"""The page: its tabs, and their look."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import gradio as gr

from hoi_d2.app.runs import Runs
from hoi_d2.app.search_tab import SearchTab
from hoi_d2.app.upload_tab import UploadTab

if TYPE_CHECKING:
    from hoi_d2.inference.predictor import HOIPredictor

_HOUR = 3600
STYLE = """
.gradio-container { --block-info-text-color: var(--body-text-color); }
.gradio-container ::placeholder {
  color: var(--body-text-color) !important; opacity: .7; font-style: italic;
}
.status textarea { font-size: 15px; resize: none; }
#table table { width: 100%; border-collapse: collapse; }
#table caption { text-align: left; font-weight: 600; padding: .3rem 0; }
#table tr, #table table { border: 0; }
#table th, #table td {
  padding: .3rem .4rem; text-align: left; overflow-wrap: break-word; max-width: 40vw;
  border: 0; border-bottom: 1px solid var(--border-color-primary);
}
#picture img, #clip video { max-height: 62vh; }
#upload-tab { display: grid; grid-template: auto 1fr / 320px minmax(0, 1fr); gap: 1rem; }
#upload-tab > * { min-width: 0 !important; width: auto; }
#results { grid-area: 1 / 2 / 3; }
@media (max-width: 760px) {
  .gradio-container .app { padding: .5rem !important; }
  .gradio-container h1 { font-size: 1.2rem; }
  #upload-tab { grid-template: none / minmax(0, 1fr); }
  #results { grid-area: auto; }
}
"""


class Page:
    """`blocks` is the Gradio app. It may search `folders` and all that lies in them."""

    def __init__(self, predictor: "HOIPredictor", folders: Sequence[Path]) -> None:
        self._runs = Runs(), Runs()
        with gr.Blocks(
            title="hoi_d2", analytics_enabled=False, delete_cache=(_HOUR, 24 * _HOUR)
        ) as self.blocks:
            gr.Markdown("# Who does what with which object")
            with gr.Tab("A photo or a clip"):
                UploadTab(predictor, self._runs[0])
            with gr.Tab("Search a folder"):
                SearchTab(predictor, folders, self._runs[1])
            for runs in self._runs:
                self.blocks.unload(runs.stop)

    def close(self) -> None:
        for runs in self._runs:
            runs.stop_all()
        self.blocks.close(verbose=False)

"""The page's controls, and what each of them does."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gradio as gr

from hoi_d2.app.analysis import (
    INTERACTIONS,
    LOWEST_THRESHOLD,
    ClipAnalysis,
    Display,
    PhotoAnalysis,
)
from hoi_d2.data.images import VIDEO_SUFFIXES
from hoi_d2.errors import HOIError
from hoi_d2.vis.wording import counted

if TYPE_CHECKING:
    from hoi_d2.inference.predictor import HOIPredictor

_WELCOME = "Drop a photo or a clip to begin."
_HOUR = 3600


class _TabState:
    """The upload of one browser tab, and what was found in it."""

    upload: Path | None = None
    analysis: PhotoAnalysis | ClipAnalysis | None = None
    problem: str = ""
    # This keeps the display's files alive, since Gradio copies them after the handler returns.
    display: Display | None = None


class Page:
    """`blocks` is the Gradio app."""

    def __init__(self, predictor: "HOIPredictor") -> None:
        self._predictor = predictor
        self._with_verbs = lru_cache(maxsize=4)(predictor.with_verbs)
        with gr.Blocks(
            title="hoi_d2", analytics_enabled=False, delete_cache=(_HOUR, 24 * _HOUR)
        ) as self.blocks:
            gr.Markdown("# Who does what with which object")
            with gr.Row():
                with gr.Column(scale=1, min_width=300):
                    self._add_controls()
                with gr.Column(scale=3):
                    self._add_results()
            self._connect()

    def _add_controls(self) -> None:
        self._upload = gr.File(label="Photo or clip", height=160)
        self._phrases = gr.Textbox(
            label="Your own phrases",
            placeholder="pet dog, push cart",
            info="Press Enter to look for them. Leave it empty for the model's own.",
            max_lines=1,
        )
        threshold = max(LOWEST_THRESHOLD, self._predictor.threshold)
        self._threshold = gr.Slider(LOWEST_THRESHOLD, 1, threshold, step=0.01, label="Threshold")
        self._fps = gr.Radio([2, 5, 10, 30], value=5, label="Frames a second, for clips")
        self._view = gr.Radio([INTERACTIONS], value=INTERACTIONS, label="View", visible=False)
        self._person = gr.Radio([], label="Whose attention", visible=False)

    def _add_results(self) -> None:
        self._status = gr.Textbox(_WELCOME, label="Status", container=False, interactive=False)
        shown = {"show_label": False, "interactive": False, "height": 520}
        self._picture = gr.Image(**shown, buttons=["fullscreen"], elem_id="picture")
        self._clip = gr.Video(**shown, buttons=[], visible=False)
        self._table = gr.Dataframe(interactive=False, visible=False, buttons=[], elem_id="table")
        self._downloads = gr.File(label="Downloads", interactive=False, visible=False)

    def _connect(self) -> None:
        tab = gr.State(_TabState())
        outputs = [self._status, self._picture, self._clip, self._view, self._person]
        outputs += [self._table, self._downloads]
        # Handlers run one at a time: they share the predictor, and a view needs its analysis.
        queued = {
            "concurrency_id": "page",
            "api_visibility": "private",
            "trigger_mode": "always_last",
            "show_progress_on": [self._picture, self._clip],
        }
        inputs = [tab, self._threshold, self._view, self._person]
        show = queued | {"inputs": inputs, "outputs": outputs, "show_progress": "minimal"}
        gr.on(
            [self._upload.upload, self._phrases.submit, self._fps.input],
            self._analyse,
            [tab, self._upload, self._phrases, self._fps],
            [self._upload, self._status],
            **queued,
        ).then(self._show, **show)
        gr.on([self._threshold.change, self._view.input, self._person.input], self._show, **show)

    def _analyse(
        self,
        tab: _TabState,
        upload: str | None,
        phrases: str,
        fps: float,
        progress: gr.Progress = gr.Progress(),  # noqa: B008 (Gradio finds it by this default)
    ) -> Iterator[tuple[Any, Any]]:
        tab.analysis, tab.problem = None, ""
        path = tab.upload = Path(upload) if upload else tab.upload
        # The drop zone is emptied, so that the next file can be dropped without clearing it first.
        yield None, "Working…"
        try:
            predictor = self._with_verbs(phrases) if phrases.strip() else self._predictor
            if path and path.suffix.lower() in VIDEO_SUFFIXES:
                tab.analysis = ClipAnalysis(predictor, path, fps, progress)
            elif path:
                tab.analysis = PhotoAnalysis(predictor, path)
        except HOIError as error:
            tab.problem = str(error).replace(str(path), path.name) if path else str(error)
        yield gr.skip(), gr.skip()

    def _show(self, tab: _TabState, threshold: float, view: str, person: str | None) -> dict:
        if tab.analysis is None or tab.upload is None:
            hidden = (self._clip, self._view, self._person, self._table, self._downloads)
            return {part: gr.update(visible=False) for part in hidden} | {
                self._status: tab.problem or _WELCOME,
                self._picture: gr.update(value=None, visible=True),
            }
        views = list(tab.analysis.views)
        view = view if view in views else INTERACTIONS
        display = tab.display = tab.analysis.display(threshold, view, person)
        found = counted(len(display.rows), "event" if display.clip else "interaction")
        return {
            self._status: f"{tab.upload.name}: {found} with a score of {threshold:g} or more.",
            self._picture: gr.update(value=display.picture, visible=bool(display.picture)),
            self._clip: gr.update(value=display.clip, visible=bool(display.clip)),
            self._view: gr.update(choices=views, value=view, visible=len(views) > 1),
            self._person: gr.update(
                choices=display.people,
                value=person if person in display.people else next(iter(display.people), None),
                visible=view != INTERACTIONS and bool(display.people),
            ),
            self._table: gr.update(
                value={"headers": display.columns, "data": display.rows}, visible=bool(display.rows)
            ),
            self._downloads: gr.update(value=display.files(), visible=True),
        }

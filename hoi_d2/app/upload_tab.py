"""The controls for one photo or clip, and what each of them does."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gradio as gr

from hoi_d2.app.analysis import EVERYBODY, LOWEST_THRESHOLD, ClipAnalysis, Display, PhotoAnalysis
from hoi_d2.app.runs import SIDE_BY_SIDE, Runs
from hoi_d2.data.images import VIDEO_SUFFIXES
from hoi_d2.errors import HOIError

if TYPE_CHECKING:
    from hoi_d2.inference.predictor import HOIPredictor

_WELCOME = "Drop a photo or a clip to begin."
_QUIETLY = {"show_progress": "hidden", "trigger_mode": "always_last"}
# The results are beside the controls on a wide screen, and below them on a narrow one.
_SCROLL = "() => { if (innerWidth <= 760) document.querySelector('#results').scrollIntoView() }"
_GONE = "The server no longer has that file, as after a restart. Drop it again."


@dataclass
class _Work:
    """One upload with one set of phrases. It has neither result nor problem while it runs."""

    upload: Path | None = None
    phrases: str = ""
    analysis: PhotoAnalysis | ClipAnalysis | None = None
    problem: str = ""
    # This keeps the display's files alive, since Gradio copies them after the handler returns.
    display: Display | None = None


@dataclass
class _TabState:
    work: _Work | None = None


class UploadTab:
    def __init__(self, predictor: "HOIPredictor", runs: Runs) -> None:
        self._predictor, self._runs = predictor, runs
        self._with_verbs = lru_cache(maxsize=4)(predictor.with_verbs)
        # On a narrow screen these follow each other, so the result is not below the settings.
        with gr.Row(elem_id="upload-tab"):
            with gr.Column():
                self._add_inputs()
            with gr.Column(elem_id="results"):
                self._add_results()
            with gr.Column():
                self._add_settings()
        self._connect()

    def _add_inputs(self) -> None:
        self._upload = gr.File(label="Photo or clip", height=130)
        self._phrases = gr.Textbox(
            label="Your own phrases",
            placeholder="pet dog, push cart",
            info="Press Enter to look for them. Leave it empty for the model's own.",
            max_lines=1,
        )

    def _add_settings(self) -> None:
        threshold = max(LOWEST_THRESHOLD, self._predictor.threshold)
        self._threshold = gr.Slider(0, 1, threshold, step=0.01, label="Threshold")
        self._person = gr.Radio([EVERYBODY], value=EVERYBODY, label="Explain", visible=False)
        self._fps = gr.Radio([2, 5, 10, 30], value=5, label="Frames a second, for clips")
        self._downloads = gr.File(label="Downloads", interactive=False, visible=False)

    def _add_results(self) -> None:
        self._status = status_box(_WELCOME, "Status")
        self._stop = gr.Button("Stop", variant="stop", visible=False)
        shown = {"show_label": False, "interactive": False}
        self._picture = gr.Image(**shown, buttons=["fullscreen"], elem_id="picture")
        self._clip = gr.Video(**shown, buttons=[], visible=False, elem_id="clip")
        self._table = gr.HTML(visible=False, elem_id="table")

    def _connect(self) -> None:
        tab = gr.State(_TabState())
        outputs = [self._status, self._stop, self._picture, self._clip, self._person]
        outputs += [self._table, self._downloads]
        show = (
            SIDE_BY_SIDE
            | _QUIETLY
            | {
                "inputs": [tab, self._threshold, self._person],
                "outputs": outputs,
                # Gradio would refuse a half-typed number, and a choice from before a restart.
                "preprocess": False,
            }
        )
        analyse = SIDE_BY_SIDE | {
            "fn": self._analyse,
            "inputs": [tab, self._upload, self._phrases, self._fps],
            "outputs": [self._upload, *outputs],
            "show_progress_on": [self._picture],
            "trigger_mode": "multiple",
        }
        emptied, quietly = gr.State(0), SIDE_BY_SIDE | _QUIETLY
        self._phrases.change(_count_emptying, [tab, self._phrases, emptied], emptied, **quietly)
        triggers = [self._upload.upload, self._phrases.submit, self._fps.input, emptied.change]
        gr.on(triggers, **analyse).then(self._show, **show).then(None, js=_SCROLL)
        gr.on([self._threshold.change, self._person.input], self._show, **show)
        self._stop.click(self._runs.stop, **SIDE_BY_SIDE)

    def _analyse(
        self,
        tab: _TabState,
        upload: str | None,
        phrases: str,
        fps: float,
        request: gr.Request,
        progress: gr.Progress = gr.Progress(),  # noqa: B008 (Gradio finds it by this default)
    ) -> Iterator[Any]:
        path = Path(upload) if upload else (tab.work or _Work()).upload
        work = tab.work = _Work(path, phrases.strip())
        check, is_clip = self._runs.start(request), path and path.suffix.lower() in VIDEO_SUFFIXES
        # The drop zone is emptied, so that the next file can be dropped without clearing it first.
        yield self._cleared("Working…") | {self._upload: None, self._stop: _shown(is_clip)}

        def advance(share: float) -> None:
            check()
            progress(min(share, 1))

        try:
            predictor = self._with_verbs(work.phrases) if work.phrases else self._predictor
            if path is None:
                work.problem = _WELCOME
            elif is_clip:
                work.analysis = ClipAnalysis(predictor, path, fps, advance)
            else:
                work.analysis = PhotoAnalysis(predictor, path)
        except HOIError as error:
            work.problem = str(error).replace(str(path), path.name) if path else str(error)
        except Exception as error:
            logging.getLogger(__name__).exception("The page could not analyse a file")
            work.problem = f"That failed: {error}. The server's terminal has the details."
        yield gr.skip()

    def _cleared(self, status: str) -> dict[Any, Any]:
        hidden = self._stop, self._clip, self._table, self._downloads
        return {part: _shown(False) for part in hidden} | {
            self._status: status,
            self._picture: gr.update(value=None, visible=True),
            self._person: gr.update(value=EVERYBODY, visible=False),
        }

    def _show(self, tab: _TabState, threshold: object, person: str | None) -> Any:
        if (work := tab.work) is None:
            return self._cleared(_WELCOME if person == EVERYBODY else _GONE)
        if work.problem:
            return self._cleared(work.problem)
        if not (work.analysis and work.upload):
            return gr.skip()
        if not isinstance(threshold, int | float):
            threshold = self._predictor.threshold
        try:
            display = work.analysis.display(min(max(threshold, LOWEST_THRESHOLD), 1), person)
        except HOIError:
            return self._cleared(_GONE)
        if tab.work is not work:
            return gr.skip()
        work.display = display
        sentences = [f"{work.upload.name}:", display.summary, *filter(None, display.notes)]
        return {
            self._status: " ".join(sentences),
            self._stop: _shown(False),
            self._picture: gr.update(value=display.picture, visible=bool(display.picture)),
            self._clip: gr.update(value=display.clip, visible=bool(display.clip)),
            self._person: gr.update(
                choices=[EVERYBODY, *display.people],
                value=person if person in display.people else EVERYBODY,
                visible=bool(display.people),
            ),
            self._table: gr.update(value=_table(display), visible=bool(display.rows)),
            self._downloads: gr.update(value=display.files(), visible=True),
        }


def status_box(text: str, label: str) -> gr.Textbox:
    """Plain text, however much markup a file name has."""
    look = {"container": False, "interactive": False, "elem_classes": "status"}
    return gr.Textbox(text, label=label, max_lines=8, **look)


def _shown(condition: object) -> Any:
    return gr.update(visible=bool(condition))


def _count_emptying(tab: _TabState, phrases: str, count: int) -> int:
    """One more if the phrases of the last run have just been deleted."""
    return count + bool(tab.work and tab.work.phrases and not phrases.strip())


def _table(display: Display) -> str:
    rows = [("th", display.columns), *(("td", row) for row in display.rows)]
    cells = "".join("<tr>" + "".join(f"<{tag}>{escape(x)}" for x in row) for tag, row in rows)
    return f"<table><caption>{escape(display.title)}</caption>{cells}</table>"

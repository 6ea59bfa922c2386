"""The controls for searching a folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import gradio as gr

from hoi_d2.app.analysis import Stopped
from hoi_d2.app.runs import SIDE_BY_SIDE, Runs
from hoi_d2.app.upload_tab import status_box
from hoi_d2.errors import HOIError
from hoi_d2.search import search
from hoi_d2.search.results import GALLERY, TABLE
from hoi_d2.vis.gallery import gallery_part
from hoi_d2.vis.wording import counted

if TYPE_CHECKING:
    from hoi_d2.inference.predictor import HOIPredictor


class SearchTab:
    def __init__(self, predictor: "HOIPredictor", folders: Sequence[Path], runs: Runs) -> None:
        self._predictor, self._runs = predictor, runs
        self._folders = [folder.resolve() for folder in folders]
        with gr.Row(equal_height=True):
            folder = gr.Textbox(str(self._folders[0]), label="Folder", max_lines=1, scale=3)
            examples = "playing the guitar, washing dishes"
            phrases = gr.Textbox(label="Phrases", placeholder=examples, max_lines=1, scale=3)
            top = gr.Radio([10, 20, 50], value=20, label="Hits for each", scale=2)
        with gr.Row():
            start, stop = gr.Button("Search", variant="primary"), gr.Button("Stop")
        hint = "The first question reads the whole folder. Later ones take seconds."
        outputs = [status_box(hint, "Search result"), gr.HTML(elem_id="hits", min_height=60)]
        outputs.append(gr.File(label="Downloads", interactive=False, visible=False))
        gr.on(
            [start.click, phrases.submit, folder.submit],
            self._search,
            [folder, phrases, top],
            outputs,
            **SIDE_BY_SIDE,
            show_progress_on=outputs[1],
            trigger_mode="multiple",
        )
        stop.click(runs.stop, **SIDE_BY_SIDE)

    def _allowed(self, typed: str) -> Path:
        """The page has no login, so it shows no more than the user who started it has chosen."""
        typed = typed.strip().strip("\"'")
        try:
            folder = (self._folders[0] / Path(typed).expanduser()).resolve()
        except (ValueError, RuntimeError):
            raise HOIError(f"{typed} is not a folder.") from None
        if not any(map(folder.is_relative_to, self._folders)):
            raise HOIError(
                f"The page may search only within {', '.join(map(str, self._folders))}. For "
                "another place, start it with: hoi-d2 app --folder DIR"
            )
        return folder

    def _search(
        self,
        folder: str,
        phrases: str,
        top: int,
        request: gr.Request,
        progress: gr.Progress = gr.Progress(),  # noqa: B008 (Gradio finds it by this default)
    ) -> Iterator[tuple[Any, ...]]:
        check, no_files = self._runs.start(request), gr.update(visible=False)
        yield "Working…", "", no_files

        def advance(task: str, done: int, total: int) -> None:
            check()
            progress((done, total or None), desc=task)

        try:
            root = self._allowed(folder)
            found = search(root, phrases, top=top, predictor=self._predictor, progress=advance)
        except HOIError as error:
            yield str(error), "", no_files
        except Stopped:
            if not self._runs.is_running(request):
                yield "Stopped. The next search goes on from here.", "", no_files
        else:
            status = [f"Searched {counted(found.files, 'file')}.", *found.problems[:3]]
            with TemporaryDirectory() as output:
                found.save(output)
                files = [str(Path(output, name)) for name in (TABLE, GALLERY)]
                gallery = gallery_part(list(found.sections(links=False)))
                yield " ".join(status), gallery, gr.update(value=files, visible=True)

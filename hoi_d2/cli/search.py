"""`hoi-d2 search`: a folder and phrases in; ranked hits and a gallery out."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import hoi_d2
from hoi_d2.cli.file_options import EXISTING_FOLDER, echo
from hoi_d2.cli.model_options import fps_option, model_options
from hoi_d2.errors import some

if TYPE_CHECKING:
    from tqdm import tqdm

_LISTED = 3


@click.command()
@click.argument("folder", type=EXISTING_FOLDER)
@click.argument("phrases")
@click.option(
    "--top",
    metavar="N",
    type=click.IntRange(1),
    default=20,
    show_default=True,
    help="Hits for each phrase.",
)
@click.option(
    "--output",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    default="output/search",
    show_default=True,
    help="Where to write.",
)
@fps_option(1.0)
@model_options
def search(
    folder: Path, phrases: str, top: int, output: Path, fps: float, model: str, **options: Any
) -> None:
    """
    Find the photos and videos in which somebody does something: "playing the guitar, running".

    Writes results.csv and the gallery index.html. The first question reads the whole folder, and
    later ones use its index. If a file cannot be read, it is named and the exit status is 1.
    """
    from tqdm import tqdm

    from hoi_d2.search import search
    from hoi_d2.search.results import GALLERY, TABLE, output_folder
    from hoi_d2.vis.wording import counted, score_text

    output_folder(output).check([TABLE, GALLERY])
    predictor = hoi_d2.HOIPredictor.from_pretrained(model, **options)
    with tqdm(disable=None, leave=False, unit="") as bar:
        shown = partial(_advance, bar)
        results = search(folder, phrases, top=top, predictor=predictor, fps=fps, progress=shown)
    results.save(output)
    for problem in results.problems:
        echo(problem, err=True)
    echo(f"Searched {counted(results.files, 'file')}.")
    if others := list(results.others):
        echo(f"Not read, as no known photo or video: {len(others):,} ({some(others)})")
    for phrase, hits in results.by_phrase().items():
        lines = [f"  {score_text(hit.score)}  {hit.place}" for hit in hits[:_LISTED]]
        echo("\n".join([phrase, *(lines or ["  nobody"])]))
    echo(f"Results: {output / TABLE}, {output / GALLERY}")
    if results.problems:
        sys.exit(1)


def _advance(bar: "tqdm[Any]", task: str, done: int, total: int) -> None:
    from hoi_d2.vis.wording import printable

    if not bar.disable and bar.desc != printable(task):
        bar.set_description_str(printable(task), refresh=False)
        bar.reset(total)
    bar.update(done - bar.n)

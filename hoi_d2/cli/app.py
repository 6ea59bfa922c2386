"""`hoi-d2 app`: a page to try a model on."""

import webbrowser
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import click

import hoi_d2
from hoi_d2.cli.file_options import EXISTING_FOLDER
from hoi_d2.cli.model_options import model_options
from hoi_d2.cli.signals import on_stop


@click.command()
@model_options
@click.option(
    "--port",
    metavar="N",
    type=click.IntRange(1, 65535),
    help="[default: the first free one from 7860]",
)
@click.option("--open", "open_browser", is_flag=True, help="Open the page in a browser.")
@click.option(
    "--folder",
    "folders",
    metavar="DIR",
    multiple=True,
    type=EXISTING_FOLDER,
    help="A folder that the page may search.  [default: the working directory]",
)
def app(
    model: str, port: int | None, open_browser: bool, folders: tuple[Path, ...], **options: Any
) -> None:
    """Try a model on photos, clips and folders in a web page, served to this machine only."""
    from hoi_d2.app.server import serve

    predictor = hoi_d2.HOIPredictor.from_pretrained(model, **options)
    stops: SimpleQueue[None] = SimpleQueue()
    on_stop(lambda: stops.put(None))
    with serve(predictor, port, folders) as address:
        click.echo(f"The page is at {address} (Ctrl-C stops it).")
        if open_browser:
            webbrowser.open(address)
        stops.get()

"""What the commands that read annotation files and write results have in common."""

import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path

import click

from hoi_d2.errors import HOIError

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FILE_OR_FOLDER = click.Path(exists=True, path_type=Path)
EXISTING_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)

coco_instances_option = click.option(
    "--coco-instances", type=EXISTING_FILE, help="The COCO boxes of an official V-COCO file."
)
split_option = click.option(
    "--split",
    type=click.Choice(["train", "test"]),
    default="test",
    show_default=True,
    help="Which half of anno_bbox.mat to read.",
)
images_option = click.option(
    "--images",
    metavar="DIR",
    type=EXISTING_FOLDER,
    help="The photos.  [default: beside the annotations]",
)


def output_option(command: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--output",
        metavar="DIR",
        type=click.Path(file_okay=False, path_type=Path),
        help=f"Where to write.  [default: output/{command}, then output/{command}-2 and so on]",
    )


def names_option(
    name: str, description: str
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """A list with commas, which is None if the option is not given."""

    def split(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, ...] | None:
        names = (name.strip() for name in re.split("[,;\uff0c]", text or ""))
        return None if text is None else tuple(filter(None, names))

    return click.option(name, metavar="NAMES", callback=split, help=description)


activity_boxes_option = names_option(
    "--activity-boxes", 'Boxes with these names are people who do that: "smoking, running", or all.'
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace earlier results.")


def check_output(path: Path, inputs: Iterable[Path | None], overwrite: bool) -> None:
    """For a file that the user names exactly, so that --overwrite is consent to replace it."""
    if path.resolve() in {given.resolve() for given in inputs if given}:
        raise HOIError(f"{path} is an input. Write the result somewhere else.")
    if path.exists() and not overwrite:
        raise HOIError(f"{path} exists. Add --overwrite to replace it, or write elsewhere.")


def writing_into(
    folder: Path, names: Iterable[str], inputs: Iterable[Path | None], overwrite: bool
) -> AbstractContextManager[None]:
    """For files whose names we choose. --overwrite replaces only those that we wrote."""
    from hoi_d2.inference.output_folder import OutputFolder

    return OutputFolder(folder, "hoi_d2").writing(names, inputs, overwrite)


def echo(text: str, *, err: bool = False) -> None:
    """Print text that holds users' names, which must not steer the terminal."""
    from hoi_d2.vis.wording import printable

    click.echo("\n".join(map(printable, text.split("\n"))), err=err)

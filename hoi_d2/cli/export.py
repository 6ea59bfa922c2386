"""`hoi-d2 export`: a model as one ONNX file."""

from pathlib import Path

import click

from hoi_d2.cli.file_options import check_outputs, overwrite_option
from hoi_d2.cli.model_options import model_option


@click.command()
@model_option
@click.option(
    "--output",
    metavar="FILE",
    type=click.Path(path_type=Path),
    default="output/model.onnx",
    show_default=True,
    help="An .onnx file, or a folder to put model.onnx in.",
)
@click.option("--verbs", metavar="PHRASES", help='Look for these instead: "pet dog, push cart".')
@overwrite_option
def export(model: str, output: Path, verbs: str | None, overwrite: bool) -> None:
    """Write the whole pipeline as ONNX, to run without PyTorch or Detectron2."""
    if output.suffix.lower() != ".onnx":
        output /= "model.onnx"
    check_outputs([output], [], overwrite)
    from hoi_d2.export import export_onnx

    export_onnx(model, output, verbs)
    click.echo(f"Wrote {output} ({output.stat().st_size / 1e6:.0f} MB).")

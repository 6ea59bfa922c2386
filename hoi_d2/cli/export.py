"""`hoi-d2 export`: a model as one ONNX file."""

from pathlib import Path

import click

from hoi_d2.cli.file_options import check_output, overwrite_option, writing_into
from hoi_d2.cli.model_options import model_option


@click.command()
@model_option
@click.option(
    "--output",
    metavar="FILE|DIR",
    type=click.Path(path_type=Path),
    default="output",
    show_default=True,
    help="An .onnx file, or a folder to put model.onnx in.",
)
@click.option("--verbs", metavar="PHRASES", help='Look for these instead: "pet dog, play guitar".')
@overwrite_option
def export(model: str, output: Path, verbs: str | None, overwrite: bool) -> None:
    """Write the whole pipeline as ONNX, to run without PyTorch or Detectron2."""
    from hoi_d2.export import export_onnx

    if output.suffix.lower() == ".onnx":
        check_output(output, [], overwrite)
        export_onnx(model, output, verbs)
    else:
        with writing_into(output, ["model.onnx"], [], overwrite):
            export_onnx(model, output := output / "model.onnx", verbs)
    click.echo(f"Wrote {output} ({output.stat().st_size / 1e6:.0f} MB).")

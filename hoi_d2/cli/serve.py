"""`hoi-d2 serve`: photos in and records out, over HTTP."""

from typing import Any

import click

import hoi_d2
from hoi_d2.cli.model_options import model_options, threshold_option, verbs_option
from hoi_d2.cli.signals import on_stop


@click.command()
@model_options
@threshold_option
@verbs_option
@click.option("--port", metavar="N", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option(
    "--host",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="Where to listen. There is no login, so anyone who can reach it may use it.",
)
def serve(model: str, port: int, host: str, **options: Any) -> None:
    """Answer POST /predict with the record of a photo. /docs describes the interface."""
    from hoi_d2.app.api import Server

    server = Server(host, port)
    predictor = hoi_d2.HOIPredictor.from_pretrained(model, **options)
    on_stop(server.stop)
    ready = f"Serving {server.address}/predict, and its manual at {server.address}/docs"
    server.run(predictor, lambda: click.echo(ready))

"""The options of every command that loads a model to predict with."""

from collections.abc import Callable

import click

model_option = click.option(
    "--model",
    metavar="NAME|DIR",
    default="hico",
    show_default=True,
    help="hico, vcoco, a hub repository, or the output folder of a training run.",
)
_OPTIONS = [
    model_option,
    click.option(
        "--device", metavar="D", default="auto", show_default=True, help="cpu, cuda or cuda:N."
    ),
    click.option("--exact", is_flag=True, help="Run plain float32 PyTorch, which is slower."),
]


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command

"""The options of every command that loads a model to predict with."""

from collections.abc import Callable

import click

from hoi_d2.environment import add_plugins

_MODEL = click.option(
    "--model",
    metavar="NAME|DIR",
    default="hico",
    show_default=True,
    help="hico, vcoco, a hub repository, or the output folder of a training run.",
)
_PLUGIN = click.option(
    "--plugin",
    metavar="MODULE|FILE",
    multiple=True,
    expose_value=False,
    callback=lambda _, __, names: add_plugins(*names),
    help="Import this first, to register your own parts of a model.",
)
_DEVICE = click.option(
    "--device", metavar="D", default="auto", show_default=True, help="cpu, cuda or cuda:N."
)
_EXACT = click.option("--exact", is_flag=True, help="Run plain float32 PyTorch, which is slower.")
_FAST = click.option(
    "--fast/--no-fast",
    default=None,
    help="Look at each picture once: quicker, and finds less.  [default: for video]",
)


def model_option(command: Callable[..., None]) -> Callable[..., None]:
    return _MODEL(_PLUGIN(command))


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    return model_option(_DEVICE(_EXACT(_FAST(command))))

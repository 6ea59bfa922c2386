"""The options of every command that loads a model to predict with."""

import math
from collections.abc import Callable

import click

from hoi_d2.defaults import MAX_GAP, MIN_DURATION
from hoi_d2.environment import add_plugins


def _finite(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter(f"{value} is not a finite number.")
    return value


threshold_option = click.option(
    "--threshold",
    metavar="T",
    type=click.FloatRange(0, 1),
    callback=_finite,
    help="The lowest score to keep; 0 for evaluation.  [default: the model's own]",
)
verbs_option = click.option(
    "--verbs", metavar="PHRASES", help='Look for these instead: "pet dog, play guitar".'
)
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


def fps_option(default: float | None) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--fps",
        metavar="RATE",
        type=click.FloatRange(0, min_open=True),
        default=default,
        callback=_finite,
        help=f"Video frames to process for each second.  [default: {default or 'all'}]",
    )


def seconds_option(
    name: str, description: str, default: float | None = None, min_open: bool = False
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        name,
        metavar="SECONDS",
        type=click.FloatRange(0, min_open=min_open),
        default=default,
        show_default=default is not None,
        callback=_finite,
        help=description,
    )


def event_options(command: Callable[..., None]) -> Callable[..., None]:
    shortest = seconds_option("--min-duration", "Anything briefer is no event.", MIN_DURATION)
    return shortest(seconds_option("--max-gap", "A longer pause ends an event.", MAX_GAP)(command))


def model_option(command: Callable[..., None]) -> Callable[..., None]:
    return _MODEL(_PLUGIN(command))


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    return model_option(_DEVICE(_EXACT(_FAST(command))))

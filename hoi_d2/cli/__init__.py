"""The `hoi-d2` command. Each module imports what is heavy only when its command runs."""

import atexit
import gc
import sys
from importlib import import_module
from typing import Any

import click

from hoi_d2 import __version__
from hoi_d2.errors import plain_errors

COMMANDS = ["predict", "search", "watch", "serve", "evaluate", "train", "data", "export", "app"]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return getattr(import_module(f"{__name__}.{name}"), name) if name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        with plain_errors():
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Find who does what with which object."""
    # Importing torch makes a million lasting objects, which the collector would scan again and
    # again, and once more at exit.
    gc.set_threshold(50_000)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    # Triton, which comes with CUDA builds, reports its frozen objects as leaks.
    if "triton" not in sys.modules:
        gc.freeze()

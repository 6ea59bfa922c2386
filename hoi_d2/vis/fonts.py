"""Chooses a font for each character. Pillow has no fallback, and draws missing ones as squares."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

from noto_cjk_sans_jp_bold import FONT_PATH as _CJK_FONT
from PIL import ImageFont

from hoi_d2.errors import HOIError


def font_runs(
    text: str, preferred: str | None, size: int
) -> list[tuple[str, ImageFont.FreeTypeFont]]:
    """
    Split the text into as few pieces as it takes for each to have a font with its characters.

    Args:
        preferred: a font file to try before DejaVu Sans, Noto Sans CJK and the system's fonts.
    """
    first = preferred or _dejavu()
    if text.isascii():
        return [(text, _font(first, size))]
    # Scripts whose letters join, such as Arabic, need one font for the whole word. That font may
    # lack ASCII characters, which then come from another.
    main = _font_with("".join(letter for letter in text if not letter.isascii()), first)
    runs = groupby(text, lambda letter: _font_with(letter, main or first) or first)
    return [("".join(letters), _font(file, size)) for file, letters in runs]


@lru_cache(maxsize=4096)
def _font_with(letters: str, first: str) -> str | None:
    from matplotlib.ft2font import FT2Font

    for file in _candidates(first):
        # A damaged font on the system must not stop the drawing.
        with suppress(OSError, RuntimeError):
            font = FT2Font(file)
            if font.scalable and all(font.get_char_index(ord(letter)) for letter in letters):
                return file
    return None


def _candidates(first: str) -> Iterator[str]:
    yield from (first, _dejavu(), str(_CJK_FONT))
    yield from _system_fonts()


@cache
def _system_fonts() -> list[str]:
    from matplotlib.font_manager import findSystemFonts

    # macOS's LastResort has a placeholder for every character.
    files = (file for file in findSystemFonts() if "LastResort" not in file)
    return sorted(files, key=lambda file: (not Path(file).stem.endswith("Bold"), file))


@cache
def _dejavu() -> str:
    # Matplotlib ships DejaVu. Importing it just for that would cost a third of a second.
    package = find_spec("matplotlib")
    assert package and package.origin
    return str(Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans-Bold.ttf")


@lru_cache(maxsize=32)
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    try:
        return ImageFont.truetype(file, size)
    except OSError:
        raise HOIError(f"Cannot load the font {file}. Set HOI_D2_FONT to a .ttf file.") from None

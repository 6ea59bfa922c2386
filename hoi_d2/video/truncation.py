"""Whether a video file ends in the middle of one of its parts, which FFmpeg seldom reports."""

from pathlib import Path

_MP4_BOXES = b"ftyp styp moov moof mdat sidx free skip wide uuid".split()
_ASF_HEADER_AND_DATA = bytes.fromhex("3026b275"), bytes.fromhex("3626b275")


def is_cut_off(path: Path, container: str) -> bool:
    """
    Walk the file by the lengths that its parts state. Comparing times instead would reject intact
    files, because the stated duration may be a guess or belong to a longer sound track.

    Args:
        container: FFmpeg's name for the format, such as "matroska,webm".
    """
    size, position = path.stat().st_size, 0
    with path.open("rb") as file:
        if container == "mpegts":
            # Packets of 188 bytes begin with "G". Camcorders put 4 more bytes between them.
            file.seek(max(0, size - 1000))
            tail = file.read()
            last_lengths = {
                n for n in range(1, 189) for step in (188, 192) if tail[-n::-step][:5] == b"G" * 5
            }
            return bool(last_lengths) and 188 not in last_lengths
        while position < size and (length := _part_length(container, file.read(300))):
            position = file.seek(min(position + length, size + 1))
    return position > size


def _part_length(container: str, head: bytes) -> int:
    """The bytes from the start of `head` to the next part. Zero where that is not known."""
    match container.partition(",")[0]:
        case "matroska" if head[0] >> 4 == 1 or head[0] in b"\xa0\xa3\xbf\xe7\xec":
            # The leading zeros of an identifier or a length say how many bytes it has.
            start = 9 - head[0].bit_length()
            width = 9 - head.ljust(5, b"\x80")[start].bit_length()
            unknown = 2 ** (7 * width) - 1
            length = int.from_bytes(head[start : start + width]) & unknown
            # Live recordings leave the outer lengths unknown, so the walk goes on inside.
            return start + width + (0 if length == unknown else length)
        case "avi" if head.startswith(b"RIFF") and head[4:8] != b"\xff" * 4:
            return 8 + int.from_bytes(head[4:8], "little")
        case "asf" if head.startswith(_ASF_HEADER_AND_DATA):
            return int.from_bytes(head[16:24], "little")
        case "flv" if head.startswith(b"FLV"):
            return 13
        case "flv" if head[0] in b"\x08\x09\x12":
            return 15 + int.from_bytes(head[1:4])
        case "mov" if head[4:8] in _MP4_BOXES:
            return int.from_bytes(head[8:16] if head[:4] == b"\0\0\0\1" else head[:4])
        case "ogg" if head.startswith(b"OggS"):
            segments = int.from_bytes(head[26:27])
            return 27 + segments + sum(head[27 : 27 + segments])
    return 0

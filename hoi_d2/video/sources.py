"""What `watch` may be pointed at. An address may hold a password, so only its host is shown."""

import os
import re
import sys
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import quote

import av
from av.container import InputContainer

from hoi_d2.errors import HOIError
from hoi_d2.video.reading import file_input, opened

_SECONDS_TO_OPEN, _SECONDS_TO_READ = 10.0, 5.0
_HOST = r"(\[[\da-fA-F:.]+\]|[\w.-]+)(:\d+)?"
_NETWORK = {
    # A playlist must not lead to this machine's files.
    "protocol_whitelist": "http,https,httpproxy,rtsp,rtsps,rtp,srtp,tcp,tls,udp,crypto",
    "analyzeduration": "500000",
}
_RTSP = _NETWORK | {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}


@dataclass(frozen=True)
class Source:
    """
    Attributes:
        name: what may be shown and stored.
        address, options, device_format: for FFmpeg.
    """

    name: str
    address: str = field(repr=False)
    options: dict[str, str] = field(default_factory=dict)
    device_format: str | None = None

    @classmethod
    def parse(cls, source: int | str | os.PathLike[str]) -> Self:
        """A camera's number, an RTSP or HTTP address, or a file."""
        text = os.fspath(source) if isinstance(source, os.PathLike) else str(source)
        if number := re.fullmatch(r"(?:/dev/video)?(\d+)", text):
            if sys.platform == "darwin":
                return cls(f"camera {text}", text, {"framerate": "30"}, "avfoundation")
            return cls(f"camera {number[1]}", f"/dev/video{number[1]}", {}, "v4l2")
        if address := re.fullmatch(r"(?i)\s*((?:rtsp|http)s?://)(.+?)\s*", text):
            scheme = address[1].lower()
            options = _RTSP if scheme.startswith("rtsp") else _NETWORK
            return cls(*_name_and_address(scheme, address[2]), options)
        if os.path.isfile(text):
            return cls(Path(text).name, *file_input(text))
        shown = "The source" if re.search("[:@=]", text) else text
        raise HOIError(f"{shown} is no file, camera number, or rtsp:// or http:// address.")

    @property
    def is_file(self) -> bool:
        return self.address.startswith("file:")

    def open(self) -> AbstractContextManager[tuple[InputContainer, av.VideoStream]]:
        # Importing torchvision turns FFmpeg's own messages on, and they can quote an address.
        av.logging.set_level(None)
        timeout = _SECONDS_TO_OPEN, _SECONDS_TO_READ
        return opened(
            self.name, self.address, self.options, format=self.device_format, timeout=timeout
        )


def _name_and_address(scheme: str, rest: str) -> tuple[str, str]:
    found = re.fullmatch(rf"([^/?#]*@)?({_HOST})([/?#].*)?", rest)
    # People type passwords as they are. FFmpeg would take a "/", "?" or "#" for the host's end.
    if not found or "#" in rest.rpartition("@")[0]:
        found = re.fullmatch(rf"(.*@)({_HOST})([/?#].*)?", rest)
    if not found:
        raise HOIError(f"The address should be like {scheme}user:password@host:port/path.")
    login, host, path = found[1] or "", found[2], found[5] or ""
    if "@" in path and not re.match(r"/[^@]*=", path):
        raise HOIError(
            "It is unclear where the address's password ends. In a password or a path, write "
            "%40 for @, %2F for / and %3F for ?."
        )
    # Even after "name=", a later "@" may mean that the host is part of a password.
    name = scheme + ("camera" if "@" in path else host)
    return name, scheme + quote(login[:-1], safe=":%") + login[-1:] + host + path

"""The rule of every command: remove or replace only files that hoi_d2 wrote."""

import hashlib
import json
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

import msgspec
from filelock import FileLock, Timeout

from hoi_d2.errors import HOIError
from hoi_d2.files import PathLike, file_digest, naming, write_atomically

Ledger = dict[str, str | None]
_LONGEST_NAME = 255  # In bytes, on the usual file systems.


class OutputFolder:
    """
    A hidden ledger lists the files that a command wrote here, each with a digest of its content.
    A file that is not listed, or has changed since, is the user's. A file that is still being
    written has no digest. Names are relative paths with "/".

    Args:
        adopted: the files that count as ours if there is no ledger, as after release 0.1.
    """

    def __init__(self, path: PathLike, command: str, adopted: Iterable[str] = ()) -> None:
        self.path = Path(path)
        self._ledger, self._lock = (self.path / f".{command}.{end}" for end in ("files", "lock"))
        self._adopted = () if self._ledger.exists() else tuple(adopted)

    def _listed(self) -> Ledger:
        """The ledger's entries whose files exist. Later lines replace earlier ones."""
        entries: Ledger = dict.fromkeys(self._adopted)
        with suppress(FileNotFoundError, NotADirectoryError):
            for line in self._ledger.read_bytes().splitlines():
                with suppress(ValueError):  # A killed run may have left half a line.
                    entries |= msgspec.convert(json.loads(line), Ledger)
        return {
            name: digest
            for name, digest in entries.items()
            if not (PurePath(name).is_absolute() or ".." in PurePath(name).parts)
            and (self.path / name).is_file()
            and not (self.path / name).is_symlink()
        }

    def listed_files(self) -> list[str]:
        """The files that the command wrote, whether or not the user has edited them."""
        return list(self._listed())

    def own_files(self) -> list[str]:
        listed = self._listed().items()
        return [
            name for name, digest in listed if not digest or digest == file_digest(self.path / name)
        ]

    def check(
        self, names: Iterable[str], inputs: Iterable[PathLike | None] = (), *, resume: bool = False
    ) -> list[str]:
        """
        Raise unless the command may write `names`. Returns those that hold its earlier results.

        Args:
            resume: the run continues its own files, so the user's edits to them do not matter.
        """
        protected = {Path(path).resolve() for path in inputs if path}
        if self.path.is_file():
            kind = "an input" if self.path.resolve() in protected else "a file, not a folder"
            raise HOIError(f"{self.path} is {kind}. Write the results somewhere else.")
        listed, earlier = self._listed(), []
        for name in names:
            path = self.path / name
            if not path.exists(follow_symlinks=False):
                continue
            if path.resolve() in protected:
                raise HOIError(f"{path} is an input. Write the results somewhere else.")
            digest = listed.get(name)
            if name not in listed or (digest and not resume and digest != file_digest(path)):
                raise HOIError(
                    f"{path} is in the way, and hoi_d2 did not write it or it has been edited. "
                    "Move it, or write the results somewhere else."
                )
            earlier.append(name)
        return earlier

    def claim(self, names: Iterable[str]) -> None:
        """Call this after `check`, before writing the files."""
        self.path.mkdir(parents=True, exist_ok=True)
        entries = dict.fromkeys([*self._adopted, *names])
        with naming(self._ledger), self._ledger.open("a") as ledger:
            ledger.write(f"\n{json.dumps(entries)}\n")
        self._adopted = ()

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            (self.path / name).unlink(missing_ok=True)
            with suppress(OSError):  # Only empty folders go.
                for parent in PurePath(name).parents[:-1]:
                    (self.path / parent).rmdir()

    def seal(self) -> None:
        """Record what the claimed files now hold, so that a later edit protects them."""
        if self._ledger.exists():
            listed = self._listed().items()
            sealed = {name: digest or file_digest(self.path / name) for name, digest in listed}
            write_atomically(self._ledger, json.dumps(sealed))

    @contextmanager
    def writing(
        self, names: Iterable[str], inputs: Iterable[PathLike | None] = (), overwrite: bool = True
    ) -> Iterator[None]:
        """For a block that replaces each of its files whole."""
        names = list(names)
        if (earlier := self.check(names, inputs)) and not overwrite:
            raise HOIError(
                f"{self.path / earlier[0]} exists. Add --overwrite, or write somewhere else."
            )
        self.claim(names)
        try:
            yield
        finally:
            with suppress(OSError):
                self.seal()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """For a long run: keep other runs out, and seal at the end. A killed run leaves no lock."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._lock).acquire(timeout=0)
        except Timeout:
            raise HOIError(
                f"Another run is writing to {self.path}. Choose another folder."
            ) from None
        with lock:
            try:
                yield
            finally:
                with suppress(OSError):  # A full disk must not hide the error that ended the run.
                    self.seal()


def default_folders(command: str, taken: Container[Path] = ()) -> list[Path]:
    """output/COMMAND, output/COMMAND-2 and so on, up to the first that is not in use."""
    folders = [Path("output", command)]
    while folders[-1] in taken or any(folders[-1].glob("[!.]*")):
        folders.append(Path("output", f"{command}-{len(folders) + 1}"))
    return folders


def picture_names(names: Iterable[tuple[str, str]]) -> list[str]:
    """
    A distinct relative path for each (file name, suffix), which leaves no folder and collides with
    none. a.jpg stays a.jpg, and a.png becomes a.png.jpg. A digest settles any conflict.
    """
    items = [(name, suffix, [p for p in name.split("/") if p.strip(".")]) for name, suffix in names]
    folders = {"/".join(parts[:end]).casefold() for *_, parts in items for end in range(len(parts))}
    originals, taken, chosen = {name.casefold() for name, *_ in items}, set(), []
    for name, suffix, parts in items:
        *parents, base = parts or ["photo"]
        base += "" if base.lower().endswith(suffix) else suffix
        key = (path := "/".join([*parents, base])).casefold()
        is_another = path != name and key in originals
        if is_another or key in folders or key in taken or len(base.encode()) > _LONGEST_NAME:
            digest = hashlib.sha256(name.encode()).hexdigest()[:12]
            path = "/".join([*parents, f"{base[:50]}-{digest}{suffix}"])
        taken.add(path.casefold())
        chosen.append(path)
    return chosen

"""The hits of a search, and their files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

from PIL import Image

from hoi_d2.files import PathLike, atomic_path
from hoi_d2.inference.output_folder import OutputFolder
from hoi_d2.structures import HOIRecord
from hoi_d2.vis.gallery import Figure, Section, gallery_page, picture_url
from hoi_d2.vis.spreadsheet import BOX_COLUMNS, append_rows, box_cells
from hoi_d2.vis.wording import clock_time, counted, describe, score_text

TABLE, GALLERY = "results.csv", "index.html"
MAX_PICTURES = 2000


@dataclass(frozen=True)
class Hit:
    """
    Attributes:
        rank: from 1, within its phrase.
        path: of the photo or video.
        record: with the one interaction that was found, and for a video its `time`.
        thumbnail: a small WebP of the picture.
    """

    rank: int
    path: str
    record: HOIRecord
    thumbnail: bytes = field(repr=False)

    @property
    def phrase(self) -> str:
        return describe(self.record, 0)[1]

    @property
    def score(self) -> float:
        assert self.record.scores is not None
        return float(self.record.scores[0])

    @property
    def file_name(self) -> str:
        return self.record.file_name

    @property
    def time(self) -> float | None:
        return self.record.time

    @property
    def place(self) -> str:
        """The file's name, and the time in a video."""
        return self.file_name + ("" if self.time is None else f" at {clock_time(self.time)}")


@dataclass(frozen=True)
class Results:
    """
    Attributes:
        hits: by phrase and rank.
        files: how many photos and videos were searched.
        threshold: the predictor's. A hit below it is only the nearest that there is.
        problems: a message for each file that could not be read whole.
        others: the names of the files that are no known photo or video.
    """

    folder: Path
    phrases: Sequence[str]
    hits: Sequence[Hit]
    files: int
    threshold: float
    problems: Sequence[str]
    others: Sequence[str]

    def by_phrase(self) -> dict[str, list[Hit]]:
        groups: dict[str, list[Hit]] = {phrase: [] for phrase in self.phrases}
        for hit in self.hits:
            groups[hit.phrase].append(hit)
        return groups

    def save(self, folder: PathLike) -> None:
        """Write results.csv and index.html. Only the unedited files of a search are replaced."""
        notes = [f"Searched {counted(self.files, 'file')}.", *self.problems[:20]]
        page = gallery_page(f"Search in {self.folder.name}", notes, list(self.sections()))
        with output_folder(folder).writing([TABLE, GALLERY]):
            with atomic_path(Path(folder, TABLE)) as path:
                columns = ["phrase", "rank", "score", "file_name", "time", *BOX_COLUMNS]
                append_rows(path, columns, self._rows())
            with atomic_path(Path(folder, GALLERY)) as path:
                path.write_text(page, "utf-8", errors="replace")

    def _rows(self) -> Iterator[list[object]]:
        for hit in self.hits:
            where = hit.file_name, hit.time, *box_cells(hit.record, 0)
            yield [hit.phrase, hit.rank, round(hit.score, 4), *where]

    def sections(self, links: bool = True) -> Iterator[Section]:
        """The gallery. With `links`, each picture leads to its file."""
        most = max(1, MAX_PICTURES // len(self.phrases))
        for phrase, hits in self.by_phrase().items():
            likely = sum(hit.score >= self.threshold for hit in hits)
            note = f"{likely:,} of these {len(hits):,} reach a score of {self.threshold:g}."
            if not hits:
                note = "Nobody was found who could be doing this."
            elif not likely:
                note = f"Nothing reaches a score of {self.threshold:g}. These come nearest."
            note += f" The first {most:,} are shown." * (len(hits) > most)
            yield Section(phrase, note, [self._figure(hit, links) for hit in hits[:most]])

    def _figure(self, hit: Hit, link: bool) -> Figure:
        address = Path(hit.path).as_uri() + ("" if hit.time is None else f"#t={hit.time:.1f}")
        return Figure(
            picture_url(Image.open(BytesIO(hit.thumbnail)), hit.record),
            f"{hit.rank}. {hit.place}",
            score_text(hit.score),
            link=address * link,
            is_faint=hit.score < self.threshold,
        )


def output_folder(path: PathLike) -> OutputFolder:
    return OutputFolder(path, "search")

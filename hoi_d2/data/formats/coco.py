"""COCO's object detection format. It has boxes, and no relations."""

import msgspec

from hoi_d2.data.formats.building import Box, Name, NamedRecords
from hoi_d2.data.formats.data_file import DataFile
from hoi_d2.data.formats.drafts import Draft
from hoi_d2.errors import HOIError

Id = int | str


class _Image(msgspec.Struct):
    id: Id
    file_name: Name
    width: float | None = None
    height: float | None = None


class _Category(msgspec.Struct):
    id: Id
    name: Name


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: Box
    iscrowd: bool | float | None = False


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[msgspec.Raw] = []


def read_coco(file: DataFile) -> NamedRecords:
    content, named = file.decode(_File), NamedRecords(file)
    names = {str(category.id): category.name for category in content.categories}
    drafts = {str(x.id): Draft(x.file_name, x.width or 0, x.height or 0) for x in content.images}
    if len(names) < len(content.categories) or len(drafts) < len(content.images):
        raise file.error("two images, or two categories, have the same id")
    for where, item in file.entries(_Annotation, content.annotations):
        with file.record(where):
            image, category, (x, y, width, height) = item.image_id, item.category_id, item.bbox
            if str(image) not in drafts or str(category) not in names:
                raise HOIError(f"the file lists no image {image!r} or no category {category!r}")
            box = x, y, x + width, y + height
            drafts[str(image)].add_box(names[str(category)], box, unlabelled=bool(item.iscrowd))
    for key, draft in drafts.items():
        with file.record(where := f"image {key}"):
            draft.add_to(named, where)
    return named

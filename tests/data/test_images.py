import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from hoi_d2.data.images import PHOTO_SUFFIXES, as_rgb, photo_size, read_photo
from hoi_d2.errors import HOIError


def quadrants():
    colours = np.array([[[250, 0, 0], [0, 250, 0]], [[0, 0, 250], [250, 250, 0]]], np.uint8)
    return colours.repeat(32, axis=0).repeat(48, axis=1)


def assert_alike(pixels, expected):
    assert pixels.shape == expected.shape
    assert pixels.dtype == np.uint8 and pixels.flags.writeable and pixels.flags.c_contiguous
    assert np.abs(pixels.astype(int) - expected).mean() < 6


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "heic", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_are_turned_as_a_viewer_turns_them(tmp_path, suffix, orientation):
    stored = Image.fromarray(quadrants())
    stored.getexif()[ExifTags.Base.Orientation] = orientation
    path = tmp_path / f"photo.{suffix}"
    stored.save(path, exif=stored.getexif().tobytes())
    shown = ImageOps.exif_transpose(stored)

    assert_alike(read_photo(path), np.array(shown))
    assert photo_size(path) == shown.size
    with Image.open(path) as image:
        assert_alike(as_rgb(image), np.array(shown))
    if suffix not in ("tif", "heic"):
        assert_alike(read_photo(path, exif=False), quadrants())
        assert photo_size(path, exif=False) == stored.size


@pytest.mark.parametrize("name", ["xmp.jpg", "xmp.png", "xmp.webp", "xmp.avif", "exif.webp"])
def test_a_turn_that_browsers_ignore_is_ignored(tmp_path, name):
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[ExifTags.Base.Orientation] = 6
    xmp = b'<rdf:Description tiff:Orientation="6"/>'
    text.add_itxt("XML:com.adobe.xmp", xmp.decode())
    metadata = {"exif": exif} if name.startswith("exif") else {"xmp": xmp, "pnginfo": text}
    Image.fromarray(quadrants()).save(tmp_path / name, **metadata)

    assert_alike(read_photo(tmp_path / name), quadrants())
    assert photo_size(tmp_path / name) == (96, 64)
    with Image.open(tmp_path / name) as image:
        assert_alike(as_rgb(image), quadrants())
        assert image.getexif()[ExifTags.Base.Orientation] == 6


@pytest.mark.parametrize("suffix", sorted(PHOTO_SUFFIXES - {".psd", ".ras"}))  # No writers.
def test_each_listed_format_is_read(tmp_path, suffix):
    Image.fromarray(quadrants()).save(tmp_path / f"a{suffix}")
    assert_alike(read_photo(tmp_path / f"a{suffix}"), quadrants())


def test_a_stereo_photo_gives_its_first_picture(tmp_path):
    second = Image.new("RGB", (96, 64))
    Image.fromarray(quadrants()).save(tmp_path / "a.mpo", save_all=True, append_images=[second])
    assert_alike(read_photo(tmp_path / "a.mpo"), quadrants())


@pytest.mark.parametrize("name", ["a.dng", "a.CR2", "a.nef"])
def test_camera_raw_is_not_read_as_its_thumbnail(tmp_path, name):
    Image.fromarray(quadrants()).save(tmp_path / name, "TIFF")
    assert (tmp_path / name).suffix.lower() not in PHOTO_SUFFIXES
    with pytest.raises(HOIError, match=f"{name}: it is a camera raw file. Export"):
        read_photo(tmp_path / name)


@pytest.mark.parametrize("restart_marker_blocks", [0, 2])
@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(
    tmp_path, mode, progressive, restart_marker_blocks
):
    path, exif = tmp_path / "a.jpg", Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    noise = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)
    options = {"progressive": progressive, "restart_marker_blocks": restart_marker_blocks}
    Image.fromarray(noise).convert(mode).save(path, exif=exif, **options)
    content, whole = path.read_bytes(), read_photo(path)
    for missing in 1, 2:
        path.write_bytes(content[:-missing])
        assert np.array_equal(read_photo(path), whole)
    for missing in range(3, len(content)):
        path.write_bytes(content[:-missing])
        with pytest.raises(HOIError, match=r"a\.jpg"):
            read_photo(path)


def test_damaged_metadata_does_not_lose_the_photo(tmp_path):
    Image.fromarray(quadrants()).save(tmp_path / "a.png", exif=b"Exif\0\0nonsense")
    assert_alike(read_photo(tmp_path / "a.png"), quadrants())


@pytest.mark.parametrize(("mode", "name"), [("CMYK", "a.JPG"), ("P", "a.gif"), ("RGBA", "é ?.png")])
def test_colour_modes(tmp_path, mode, name):
    Image.fromarray(quadrants()).convert(mode).save(tmp_path / name)
    assert_alike(read_photo(tmp_path / name), quadrants())


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path, suffix):
    ramp = np.arange(256)[None]
    Image.fromarray((ramp * 257).astype(np.uint16)).save(tmp_path / f"ramp.{suffix}")
    assert np.array_equal(read_photo(tmp_path / f"ramp.{suffix}"), np.dstack([ramp] * 3))


def test_colour_hidden_by_alpha_stays_hidden():
    rgba = np.array([[[255, 0, 0, 0], [255, 0, 0, 255]]], np.uint8)
    assert as_rgb(rgba).tolist() == [[[255, 255, 255], [255, 0, 0]]]


def test_grey_and_reversed_arrays():
    grey = quadrants()[..., 0]
    assert_alike(as_rgb(grey), np.dstack([grey] * 3))
    assert_alike(as_rgb(grey[..., None]), np.dstack([grey] * 3))
    assert_alike(as_rgb(quadrants()[..., ::-1]), quadrants()[..., ::-1])


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((8, 8, 3), np.float32), "uint8"),
        (np.zeros((3, 8, 8), np.uint8), "height, width, 3"),
        (np.zeros((0, 8, 3), np.uint8), "no pixels"),
        (Image.new("F", (2, 2), 300.0), "outside 0..1"),
        (b"bytes", "not a photo"),
        (7, "not int"),
        ("missing.jpg", "missing.jpg: No such file"),
    ],
)
def test_unclear_input_is_refused(image, message):
    with pytest.raises(HOIError, match=message):
        as_rgb(image)


def test_a_truncated_file_is_named(tmp_path):
    path = tmp_path / "cut.jpg"
    Image.fromarray(quadrants()).save(path)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(HOIError, match=r"cut\.jpg.*[Tt]runcated"):
        read_photo(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 60_000])
def test_the_pixel_limit_is_applied_from_the_header(tmp_path, side):
    path = tmp_path / "huge.png"
    Image.new("L", (1, 1)).save(path)
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(HOIError, match="160 megapixels"):
        read_photo(path)


@pytest.mark.filterwarnings("ignore")
@given(suffix=st.sampled_from(["jpg", "png", "webp", "gif"]), data=st.data())
def test_a_damaged_file_gives_a_photo_or_a_named_error(tmp_path_factory, suffix, data):
    path = tmp_path_factory.getbasetemp() / f"damaged.{suffix}"
    Image.fromarray(quadrants()).save(path)
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    path.write_bytes(content)
    try:
        pixels = read_photo(path)
    except HOIError as error:
        assert path.name in str(error)
    else:
        assert pixels.shape == (*photo_size(path)[::-1], 3)

"""Every file gives the picture that a viewer shows."""

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from resight.data import images
from resight.data.decode import decode

SIZE = (32, 48)
GREY = np.kron([[0, 60, 120], [180, 220, 255]], np.ones((16, 16))).astype(np.uint8)
COLOUR = np.stack([GREY, GREY[::-1], 255 - GREY], axis=2)
DEEP = GREY.astype(np.uint16) * 257


def as_rgb(grey):
    return np.stack([grey] * 3, axis=2)


def see_through():
    return Image.fromarray(np.dstack([COLOUR, np.where(GREY > 100, 255, 0).astype(np.uint8)]))


OVER_WHITE = np.where(as_rgb(GREY) > 100, COLOUR, 255)
FILES = {
    "deep.png": (Image.fromarray(DEEP), as_rgb(GREY)),
    "deep.tiff": (Image.fromarray(DEEP), as_rgb(GREY)),
    "big-endian.tiff": (Image.fromarray(DEEP.astype(">u2")), as_rgb(GREY)),
    "deep.pgm": (Image.fromarray(DEEP), as_rgb(GREY)),
    "float.tiff": (Image.fromarray(GREY / np.float32(255)), as_rgb(GREY)),
    "overshoot.tiff": (Image.fromarray(GREY / np.float32(250)), as_rgb(GREY)),
    "int32.tiff": (Image.fromarray(GREY.astype(np.int32)), as_rgb(GREY)),
    "grey.pgm": (Image.fromarray(GREY), as_rgb(GREY)),
    "cmyk.jpg": (Image.fromarray(COLOUR).convert("CMYK"), COLOUR),
    "cmyk.tiff": (Image.fromarray(COLOUR).convert("CMYK"), COLOUR),
    "palette.png": (Image.fromarray(COLOUR).quantize(), COLOUR),
    "alpha.png": (see_through(), OVER_WHITE),
    "palette-alpha.png": (see_through().quantize(), OVER_WHITE),
    "one-bit.png": (Image.fromarray(GREY > 100), as_rgb((GREY > 100) * 255)),
    "colour.webp": (Image.fromarray(COLOUR), COLOUR),
    "colour.heic": (Image.fromarray(COLOUR), COLOUR),
}


def assert_shows(picture, expected):
    centres = np.s_[8::16, 8::16]  # lossy formats blur the edges of the blocks
    np.testing.assert_allclose(images.load(picture, SIZE)[0][centres], expected[centres], atol=6)


@pytest.mark.parametrize("name", FILES)
def test_formats(tmp_path, name):
    image, expected = FILES[name]
    image.save(tmp_path / name)
    assert_shows(tmp_path / name, expected)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp", "heic"])
def test_a_sideways_photo_is_turned_upright(tmp_path, suffix):
    exif, path = Image.Exif(), tmp_path / f"photo.{suffix}"
    exif[0x0112] = 6
    Image.fromarray(np.rot90(COLOUR)).save(path, exif=exif.tobytes())
    assert_shows(path, COLOUR)
    assert images.upright_size(path) == SIZE


def test_a_colour_profile_is_applied_and_a_broken_one_ignored(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    for profile, expected in ((swapped, COLOUR[..., ::-1]), (b"nonsense", COLOUR)):
        Image.fromarray(COLOUR).save(tmp_path / "a.png", icc_profile=profile)
        assert_shows(tmp_path / "a.png", expected)


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (COLOUR, COLOUR),
        (COLOUR / 255, COLOUR),
        (COLOUR.astype(int), COLOUR),
        (DEEP, as_rgb(GREY)),
        (GREY[..., None], as_rgb(GREY)),
    ],
)
def test_arrays(array, expected):
    assert_shows(array, expected)


def test_broken_files_are_reported_in_place(tmp_path):
    whole = tmp_path / "whole.jpg"
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (200, 200, 3), np.uint8)).save(whole)
    (tmp_path / "cut.jpg").write_bytes(whole.read_bytes()[:5000])
    (tmp_path / "empty.jpg").touch()
    chunks = list(decode([tmp_path / f"{n}.jpg" for n in ("cut", "whole", "empty", "gone")], SIZE))
    failures = {row: why for chunk in chunks for row, why in chunk.failures.items()}
    assert sum(len(chunk.pixels) for chunk in chunks) == 1
    assert "truncated" in failures.pop(0)
    assert failures == {2: "empty or not an image", 3: "No such file or directory"}


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_even_beside_a_mistyped_tag(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = orientation, "72"
    Image.fromarray(COLOUR).save(tmp_path / "good.jpg", exif=exif)
    # The maker's name becomes XResolution, which should be a number.
    Image.fromarray(COLOUR).save(
        tmp_path / "odd.jpg", exif=exif.tobytes().replace(b"\x01\x0f", b"\x01\x1a")
    )
    expected = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "good.jpg")))
    assert np.array_equal(images.load(tmp_path / "odd.jpg", expected.shape[:2])[0], expected)


def test_a_jpeg_decoded_at_a_reduced_scale_is_within_a_few_levels_of_its_pixels(beetles):
    for path in sorted(beetles.glob("000[12]/*.jpg")):
        quick, whole = (images.load(given, (24, 24))[0] for given in (path, Image.open(path)))
        assert 0 < np.abs(quick.astype(int) - whole).mean() < 3

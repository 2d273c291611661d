import base64
import os
import struct
import zlib

import pytest
from PIL import Image as Pillow

from tackroom.harness.images import MAX_FILE_BYTES, image_of
from tests.support.pictures import opened, picture, saved


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP"])
def test_a_small_image_goes_as_it_is_under_its_true_type(kind):
    data = picture(kind=kind)
    sent = image_of(data)
    assert (sent.media_type, base64.b64decode(sent.data)) == (f"image/{kind.lower()}", data)


def test_a_photo_is_scaled_down_turned_upright_and_loses_its_exif_data():
    exif = Pillow.Exif()
    exif[0x0112], exif[0x010F] = 6, "A camera"
    sent = image_of(picture((4000, 3000), "JPEG", exif=exif))
    assert opened(sent).size == (929, 1238) and b"A camera" not in base64.b64decode(sent.data)


def test_a_screenshot_stays_lossless_unless_that_is_too_large():
    noise = Pillow.frombytes("RGB", (800, 800), os.urandom(800 * 800 * 3))
    assert image_of(picture((2000, 100))).media_type == "image/png"
    sent = image_of(saved(noise, compress_level=0))
    assert sent.media_type == "image/jpeg" and len(base64.b64decode(sent.data)) < 2**20


@pytest.mark.parametrize(
    ("data", "colour"),
    [
        (picture((1600, 2), mode="I;16", colour=0x8000), (128, 128, 128)),
        (picture(kind="JPEG", mode="CMYK", colour=(0, 0, 0, 255)), (0, 0, 0)),
        (picture((1600, 2), "WEBP", (0, 0, 0, 0), "RGBA"), (255, 255, 255)),
        (picture(kind="GIF", save_all=True, append_images=[Pillow.new("RGB", (40, 30), "blue")]), (255, 0, 0)),
    ],
    ids=["16 bits", "CMYK", "transparent", "animated"],
)
def test_an_unusual_image_becomes_a_plain_one_that_looks_the_same(data, colour):
    shown = opened(image_of(data))
    assert shown.mode == "RGB" and shown.getpixel((0, 0)) == colour and not getattr(shown, "is_animated", False)


def claiming(side):
    data = picture()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: b"<!doctype html><title>404</title>", "not a PNG"),
        (lambda: b"", "not a PNG"),
        (lambda: picture(kind="TIFF"), "not a PNG"),
        (lambda: picture((400, 400))[:200], "damaged"),
        (lambda: claiming(10_000), "million pixels"),
        (lambda: claiming(100_000), "million pixels"),
        (lambda: picture() + bytes(MAX_FILE_BYTES), "over the 32 MiB"),
    ],
)
def test_what_no_provider_would_take_is_refused_with_the_reason(make, reason, recwarn):
    with pytest.raises(ValueError, match=reason):
        image_of(make())
    assert not recwarn

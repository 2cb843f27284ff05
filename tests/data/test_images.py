import hashlib
import io
import struct

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from repro.data import custom
from repro.data.cache import scaled_images
from repro.data.images import read_image, read_image_info
from repro.errors import InputError
from tests.support import write_visdrone

pytestmark = pytest.mark.filterwarnings("error")
Tag = ExifTags.Base


def encoded(image, image_format, **options):
    content = io.BytesIO()
    image.save(content, image_format, **options)
    return content.getvalue()


def by_opencv(pixels, suffix=".tif"):
    return cv2.imencode(suffix, np.asarray(pixels))[1].tobytes()


def exif_of(orientation):
    exif = Image.Exif()
    exif[Tag.Orientation] = orientation
    return exif


def with_thumbnail(image):
    """A JPEG with another in its EXIF block, whose end marker is not the file's."""
    return encoded(image, "JPEG", exif=exif_of(1).tobytes() + encoded(image.reduce(4), "JPEG"))


JPEGS = {
    "baseline": lambda image: encoded(image, "JPEG"),
    "optimized": lambda image: encoded(image.convert("L"), "JPEG", optimize=True),
    "progressive": lambda image: encoded(image, "JPEG", progressive=True, quality=95),
    "restarts": lambda image: encoded(image, "JPEG", restart_marker_blocks=1),
    "thumbnail": with_thumbnail,
    "mpo": lambda image: encoded(image, "MPO", save_all=True, append_images=[image.reduce(2)]),
}
COMPRESSED = JPEGS | {
    "png": lambda image: encoded(image, "PNG"),
    "16-bit png": lambda image: by_opencv(np.array(image, np.uint16) + 7700, ".png"),
    "lzw tiff": by_opencv,
    "deflate tiff": lambda image: encoded(image, "TIFF", compression="tiff_adobe_deflate"),
    "jpeg tiff": lambda image: encoded(image, "TIFF", compression="jpeg"),
    "webp": lambda image: encoded(image, "WEBP", quality=95),
    "lossless webp": lambda image: encoded(image, "WEBP", lossless=True, method=0, quality=0),
    "webp with exif": lambda image: encoded(image, "WEBP", exif=exif_of(1)),
}
ENCODERS = COMPRESSED | {
    "bmp": lambda image: encoded(image, "BMP"),
    "tiff": lambda image: encoded(image, "TIFF"),
    "float tiff": lambda image: encoded(image.convert("F"), "TIFF"),
}


def scene(seed):
    random = np.random.default_rng(seed)
    size = random.integers(30, 90, 2).tolist()
    return Image.fromarray(random.integers(0, 256, (12, 16, 3), np.uint8)).resize(size)


def flat_ended(seed, level):
    image = Image.new("RGB", (200 + seed, 300), (level,) * 3)
    image.paste(scene(seed))
    return image


@pytest.fixture
def file(tmp_path, capfd):
    """Writes an image file. No library may print while it is read."""

    def write(content):
        (tmp_path / "frame.img").write_bytes(content)
        return tmp_path / "frame.img"

    yield write
    assert capfd.readouterr().err == ""


def refusal(read, path):
    try:
        read(path)
    except InputError as error:
        return str(error)
    return None


@pytest.mark.parametrize("kind", ENCODERS)
def test_a_file_cut_anywhere_is_refused_unless_it_lost_no_pixel(kind, file):
    for seed in range(3):
        content = ENCODERS[kind](scene(seed))
        whole = read_image(file(content))
        anywhere = np.random.default_rng(seed).integers(0, len(content), 30).tolist()
        before_markers = [at for at, byte in enumerate(content) if byte == 0xFF and kind in JPEGS]
        for length in {*range(20), *anywhere, *before_markers, *range(len(content))[-20:]}:
            cuts = [content[:length]]
            # Zeros in place of the very last bytes can be a valid coding of the last blocks.
            if kind in COMPRESSED and length < len(content) - 64:
                cuts.append(content[:length].ljust(len(content), b"\0"))
            for cut in cuts:
                path = file(cut)
                if message := refusal(read_image_info, path):
                    assert message.startswith(f"{path} is damaged or cut short"), (seed, length)
                    assert refusal(read_image, path) == message
                else:
                    assert np.array_equal(read_image(path), whole), (seed, length, len(cut))


@pytest.mark.parametrize("kind", ENCODERS)
@pytest.mark.parametrize("trailer", [b"", bytes(100), b"trailer \xff\xda"], ids=len)
def test_a_whole_file_is_accepted_however_it_ends(kind, trailer, file):
    flat = [Image.new("RGB", (side, side), colour) for side in (8, 99) for colour in (0, "gray")]
    for image in [scene(0), *flat, *(flat_ended(1, level) for level in (0, 128, 255))]:
        path = file(ENCODERS[kind](image) + trailer)
        assert read_image_info(path)[:2] == image.size == read_image(path).shape[1::-1]


@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_that_lacks_only_its_end_marker_is_whole(kind, file):
    for seed in range(12):
        for image in (scene(seed), flat_ended(seed, 128), flat_ended(seed, 0)):
            content = JPEGS[kind](image)
            whole = read_image(file(content))
            for unfinished in (content[:-1], content[:-2]):
                assert read_image_info(file(unfinished))[:2] == image.size
                assert np.array_equal(read_image(file(unfinished)), whole)


def test_real_jpegs_have_pillows_size_and_the_same_pixels_with_no_end_marker(real_data, file):
    for path in sorted(real_data.rglob("*.jpg"))[::60]:
        with Image.open(path) as image:
            assert read_image_info(path)[:2] == image.size
        unfinished = file(path.read_bytes().removesuffix(b"\xff\xd9"))
        assert np.array_equal(read_image(unfinished), read_image(path))


@pytest.mark.parametrize("kind", ENCODERS)
def test_a_whole_file_is_not_decoded_when_added(kind, file, monkeypatch):
    image = scene(0)
    path = file(ENCODERS[kind](image))
    monkeypatch.delattr(cv2, "imdecode")
    monkeypatch.delattr(Image.Image, "load")
    assert read_image_info(path)[:2] == image.size


def test_a_run_length_coded_bmp_needs_its_end(file):
    rows = b"\4\1\0\0" * 3 + b"\0\1"
    header = struct.pack("<2sI4xIIiiHHII8xII", b"BM", 76, 62, 40, 4, 3, 1, 8, 1, len(rows), 2, 0)
    content = header + bytes(4) + b"\xff\xff\xff\0" + rows
    assert read_image(file(content)).tolist() == np.full((3, 4, 3), 255).tolist()
    assert "cut short" in refusal(read_image_info, file(content[:-6] + bytes(6)))


def test_what_is_no_image_or_is_huge_is_named(file):
    assert "frame.img is not a readable" in refusal(read_image_info, file(b"<html>404</html>"))
    png = encoded(scene(0), "PNG")
    huge = file(png[:16] + struct.pack(">II", 20_000, 20_000) + png[24:])
    assert "frame.img has over 178,956,970 pixels" in refusal(read_image_info, huge)


def test_a_cut_image_stops_data_add_until_it_is_removed_with_its_labels(home):
    source = write_visdrone(home / "source")
    next(source.rglob("train0.jpg")).write_bytes(b"")
    with pytest.raises(InputError, match=r"train0.jpg is damaged .* remove it with any labels"):
        custom.add(home, "mine", source)
    for path in list(source.rglob("train0.*")):
        path.unlink()
    assert len(custom.add(home, "mine", source).split("train")) == 1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_applied_as_opencv_does_to_a_jpeg(orientation, file):
    exif = exif_of(orientation)
    jpeg = encoded(scene(0).convert("L"), "JPEG", exif=exif, quality=100)
    upright = read_image(file(jpeg))
    deep = Image.fromarray(np.array(Image.open(io.BytesIO(jpeg)), np.uint16) * 256)
    png, chunk = encoded(deep, "PNG", exif=exif), 12 + len(exif.tobytes()) - 6
    at = png.index(b"eXIf") - 4
    exif_last = png[:at] + png[at + chunk : -12] + png[at : at + chunk] + png[-12:]
    for content in (jpeg[:-2], png, exif_last, encoded(deep, "TIFF", exif=exif)):
        assert read_image_info(file(content))[:2] == upright.shape[1::-1]
        assert np.array_equal(read_image(file(content)), upright)


@pytest.mark.parametrize(
    "metadata", [{"exif": b"Exif\0\0damaged"}, {"xmp": b'<a tiff:Orientation="6"/>'}], ids=str
)
def test_damaged_exif_and_xmp_rotate_nothing(metadata, file):
    path = file(encoded(scene(0), "JPEG", **metadata))
    assert read_image_info(path)[:2] == scene(0).size == read_image(path).shape[1::-1]


def thermal(dtype=np.uint16):
    """A radiometric frame, as a ramp from 7700 to 7899."""
    return np.tile(np.arange(7700, 7900), (100, 1)).astype(dtype)


def grey_levels(file, pixels):
    return read_image(file(by_opencv(pixels)))[..., 0].astype(int)


@pytest.mark.parametrize(
    "content",
    [
        by_opencv(thermal(), ".png"),
        by_opencv(np.dstack([thermal()] * 4), ".png"),
        *(by_opencv(thermal(dtype)) for dtype in (np.uint16, np.int16, np.int32, np.float64)),
        by_opencv(thermal(np.float32) / 25 - 312),  # degrees Celsius, around 0
        by_opencv(thermal(np.int32) + 2_000_000_000),
        encoded(Image.fromarray(thermal(">u2")), "TIFF", tiffinfo={33550: (1.0, 1.0, 0.0)}),
        encoded(Image.fromarray(~thermal()), "TIFF", tiffinfo={Tag.PhotometricInterpretation: 0}),
    ],
    ids=len,
)
def test_a_frame_of_any_depth_is_stretched_over_all_levels(content, file):
    assert read_image_info(file(content)).stretched
    image = read_image(file(content))
    assert (image.dtype, image.shape) == (np.uint8, (100, 200, 3))
    assert abs(image - np.linspace(0, 255, 200)[:, None]).max() < 1


def test_colours_keep_their_order_and_balance(file):
    bgr = np.dstack([thermal(), thermal() + 100, thermal() + 200])
    assert read_image(file(by_opencv(bgr, ".png")))[0, 0].tolist() == [128, 64, 0]


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_dead_and_hot_pixels_and_a_border_leave_a_third_of_the_levels(dtype, file):
    frame = thermal(dtype)
    frame[0, 0], frame[1, :2], frame[2, 0], frame[70:] = 65535, 60000, 3, 0
    levels = grey_levels(file, frame)
    assert np.ptp(levels[50]) >= 85
    assert (levels[0, 0], levels[-1, -1]) == (255, 0)


def test_small_hot_targets_stay_apart_from_the_scene_and_from_each_other(file):
    frame = thermal()
    frame[:2, :2], frame[:2, 4:6], frame[9, 9] = 8100, 8500, 65535
    levels = grey_levels(file, frame)
    assert np.diff([levels[50].max(), levels[0, 0], levels[0, 4], levels[9, 9]]).min() > 20


def test_a_target_on_a_noiseless_background_outlives_a_hot_pixel(file):
    frame = np.full((100, 100), 7700, np.uint16)
    frame[:2, :2], frame[9, 9], frame[8, 8] = 7710, 65535, 0
    levels = grey_levels(file, frame)
    assert levels[0, 0] - levels[50, 50] > 50


def test_a_picture_that_uses_its_16_bits_is_read_as_at_8(file):
    picture = np.array(scene(0)) // 4 * 3 + 20
    deep = read_image(file(by_opencv(picture.astype(np.uint16) * 257, ".png")))
    assert np.array_equal(deep, read_image(file(by_opencv(picture, ".png"))))


@pytest.mark.parametrize("value", [np.uint16(7700), np.float32(21.5), np.float32("nan")])
def test_a_constant_frame_is_black(value, file):
    assert not grey_levels(file, np.full((9, 9), value)).any()


def test_nan_and_infinities_do_not_move_the_scale(file):
    frame = thermal(np.float32)
    frame[0, 100:103] = np.nan, -np.inf, np.inf
    levels = grey_levels(file, frame)
    assert levels[0, 100:103].tolist() == [0, 0, 255]
    assert np.array_equal(levels[1:], grey_levels(file, thermal())[1:])


def test_a_tiff_that_would_be_garbled_is_refused(file):
    def with_tag(pixels, tag, old, new):
        entry = struct.pack("<HHI", tag, 3, 1)
        return file(by_opencv(pixels).replace(entry + bytes([old]), entry + bytes([new])))

    planar = with_tag(np.dstack([thermal()] * 3), Tag.PlanarConfiguration, 1, 2)
    assert "separate planes" in refusal(read_image_info, planar)
    assert "16-bit floats" in refusal(read_image_info, with_tag(thermal(), Tag.SampleFormat, 1, 3))
    assert "2 channels" in refusal(read_image_info, with_tag(thermal(), Tag.SamplesPerPixel, 1, 2))


@pytest.mark.parametrize("kind", ENCODERS)
def test_only_a_stretched_file_has_a_checksum_other_than_its_sha256(kind, file):
    content = ENCODERS[kind](scene(0))
    info, deep = read_image_info(file(content)), kind in ("16-bit png", "float tiff")
    assert (info.stretched, info.checksum != hashlib.sha256(content).digest()[:8]) == (deep, deep)


def test_training_sees_the_stretched_frame(home):
    source = write_visdrone(home / "source", ["train"], images=1)
    next(source.rglob("*.jpg")).write_bytes(by_opencv(thermal(), ".png"))
    dataset = custom.add(home, "thermal", source)
    pixels = scaled_images(dataset.split("train"), 200, dataset.cache_folder).pixels
    assert len(np.unique(pixels)) == 200

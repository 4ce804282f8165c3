"""The same samples, saved in every way, give the same input."""

import numpy as np
import pytest
from PIL import Image

from systolite import PixelScaling, SystoliteError
from systolite.data.samples import read_samples
from systolite.ir.expected import Expected, limits_of
from systolite.runtime.program import TensorInfo

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 4, 3), np.uint8)
SIGNED = (PIXELS ^ 0x80).view(np.int8)


def tensor(shape=(1, 6, 4, 3), dtype="int8", name="image"):
    return TensorInfo(name=name, shape=shape, dtype=dtype, scale=0.5, zero_point=-3, address=0)


def samples(source, tensors=(tensor(),), **options):  # noqa: B008
    limits = [None if t.dtype == "float32" else limits_of(t.dtype, 0.5, -3) for t in tensors]
    return read_samples(source, tensors, [Expected(limits=each) for each in limits], **options)


def read(*items, **options):
    return (given := samples(items, **options)).batch(0, len(given))


@pytest.mark.parametrize(
    "array",
    [
        SIGNED[None, None],
        np.asfortranarray(SIGNED),
        SIGNED.astype(">i4"),
        ((SIGNED + 3.0) / 2).astype(">f8"),
        np.asfortranarray((SIGNED + 3.2) / 2, np.float32),
    ],
)
def test_arrays(tmp_path, array):
    np.save(tmp_path / "x.npy", array)
    np.savez_compressed(tmp_path / "x.npz", anything=array)
    for name in ("x.npy", "x.npz"):
        np.testing.assert_array_equal(read(tmp_path / name)[0], SIGNED[None, None], strict=True)


def test_raw_bytes(tmp_path):
    (path := tmp_path / "x.BIN").write_bytes(SIGNED.tobytes() * 2)
    np.testing.assert_array_equal(read(path)[0][:, 0], [SIGNED] * 2)
    path.write_bytes(bytes(71))
    with pytest.raises(SystoliteError, match=r"has 71 bytes.* takes 72"):
        read(path)


def test_an_archive_by_name(tmp_path):
    pair, path = (tensor(name="b/0"), tensor((1, 2), name="a")), tmp_path / "x.npz"
    np.savez(path, **{"a": np.int8([1, 2]), "labels": [7], "b/0": SIGNED})
    assert read(path, tensors=pair)[1].tolist() == [[[1, 2]]]
    np.savez(path, SIGNED, np.int8([1, 2]))
    with pytest.raises(SystoliteError, match=r"'b/0', 'a'.* but got \['arr_0', 'arr_1'\]"):
        read(path, tensors=pair)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (PIXELS, "the array is uint8"),
        (PIXELS.astype(int), "cannot hold"),
        (PIXELS * np.nan, "not finite"),
    ],
)
def test_ambiguous_arrays(array, message):
    with pytest.raises(SystoliteError, match=message):
        samples(array)


def test_pictures(tmp_path):
    plain = Image.fromarray(PIXELS)
    plain.save(tmp_path / "1.bmp")
    plain.convert("RGBA").save(tmp_path / "2.PNG")
    plain.quantize(24).save(tmp_path / "10.png")
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned a quarter clockwise.
    (tmp_path / "sub").mkdir()
    plain.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "sub/a.png", exif=exif)
    for clutter in ("Thumbs.db", "._1.png"):
        (tmp_path / clutter).write_text("junk")
    np.testing.assert_array_equal(read(tmp_path)[0][:, 0], [SIGNED] * 4)
    names = samples(tmp_path).names
    assert names == [str(tmp_path / name) for name in ("1.bmp", "2.PNG", "10.png", "sub/a.png")]

    one = tmp_path / "1.bmp"
    assert (read(one, tensors=[tensor(dtype="uint8")])[0] == PIXELS).all()
    assert (read(one, tensors=[tensor((1, 3, 6, 4))])[0] == SIGNED.transpose(2, 0, 1)).all()
    scaling = PixelScaling(mean=(1, 2, 3), std=(4,))
    assert (
        read(one, tensors=[tensor(dtype="float32")], scaling=scaling)[0]
        == (PIXELS - [1.0, 2, 3]) / 4
    ).all()


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "level"),
    [
        ("L", 90, "jpg", 90),
        ("I;16", 90 * 257, "png", 90),
        ("LA", (0, 0), "png", 255),
        ("CMYK", (0, 0, 0, 165), "jpg", 90),
    ],
)
def test_a_flat_picture_of_any_size_and_mode(tmp_path, mode, colour, suffix, level):
    Image.new(mode, (33, 17), colour).save(path := tmp_path / f"flat.{suffix}")
    for shape in ((1, 6, 4, 3), (1, 6, 4, 1), (1, 6, 4)):
        assert (read(path, tensors=[tensor(shape)])[0] == level - 128).all()


@pytest.mark.parametrize("suffix", ["webp", "tif", "TIFF", "jfif", "gif", "ppm", "tga"])
def test_a_folder_gives_every_kind_of_picture(tmp_path, suffix):
    for name in ("a.png", f"b.{suffix}"):
        Image.new("RGB", (9, 9), (90, 90, 90)).save(tmp_path / name, lossless=True)
    np.testing.assert_array_equal(read(tmp_path)[0], np.full((2, 1, 6, 4, 3), 90 - 128))


def test_a_folder_s_links_are_followed_and_its_hidden_folders_are_not(tmp_path):
    for name in ("set/a.png", "set/.ipynb_checkpoints/a-checkpoint.png", "elsewhere/b.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(PIXELS).save(tmp_path / name)
    (folder := tmp_path / "set").joinpath("linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/circle").symlink_to(folder)
    (folder / "notes.txt").write_text("no picture")
    found = samples(folder)
    assert found.names == [str(folder / "a.png"), str(folder / "linked/b.png")]
    assert f"Left out as no pictures: {folder / 'notes.txt'}." in found.remark


def test_no_picture_of_a_folder_is_dropped_unsaid(tmp_path):
    frames = [Image.new("L", (9, 9), level) for level in (90, 200)]
    frames[0].save(tmp_path / "a.gif", append_images=frames[1:], save_all=True)
    assert (read(tmp_path)[0] == 90 - 128).all()
    assert "the first frame is used" in samples(tmp_path).remark
    for make, message in [
        (lambda path: path.with_suffix(".heic").write_text("photo"), "b.heic is no picture that"),
        (lambda path: Image.new("F", (9, 9)).save(path.with_suffix(".tif")), "range is unknown"),
        (lambda path: path.symlink_to("absent"), "b is a link that leads nowhere"),
    ]:
        make(tmp_path / "b")
        with pytest.raises(SystoliteError, match=message):
            samples(tmp_path)
        next(tmp_path.glob("b*")).unlink()


def test_a_16_bit_picture_that_may_hold_12(tmp_path):
    Image.new("I;16", (9, 9), 4095).save(tmp_path / "a.png")
    with pytest.raises(SystoliteError, match="only 12 or fewer of its 16 bits"):
        read(tmp_path)


def test_pictures_are_read_only_as_they_are_used(tmp_path):
    """As floats, these would take 24 GiB at once."""
    for number in range(2000):
        Image.new("L", (1, 1), number % 256).save(tmp_path / f"{number}.bmp")
    found = samples(tmp_path, [tensor((1, 1024, 1024, 3))])
    assert len(found) == 2000
    assert (found.batch(1999, 2)[0] == 1999 % 256 - 128).all()


def test_images_from_pillow():
    image = Image.fromarray(PIXELS)
    for source in (image, [image], {"image": image}):
        np.testing.assert_array_equal(samples(source).batch(0, 1)[0], SIGNED[None, None])
    assert len(samples([image, image.convert("L")])) == 2


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
def test_scaling_makes_an_array_s_values_pixels(dtype):
    floats = {"tensors": [tensor(dtype="float32")], "scaling": PixelScaling(mean=127.5, std=127.5)}
    np.testing.assert_allclose(
        read(PIXELS.astype(dtype), **floats)[0][0, 0], PIXELS / 127.5 - 1, atol=1e-6
    )
    planar = {
        "tensors": [tensor((1, 3, 6, 4))],
        "scaling": PixelScaling(mean=(125, 125, 380), std=2),
    }
    got = read(PIXELS.transpose(2, 0, 1).astype(dtype), **planar, any_range=True)[0][0, 0]
    np.testing.assert_array_equal(got[:2], SIGNED.transpose(2, 0, 1)[:2])
    assert (got[2] == -128).all()


@pytest.mark.parametrize(
    ("source", "scaling", "message"),
    [
        (SIGNED, {"std": 2}, "is int8, so it holds no pixels"),
        (PIXELS, {"std": 0}, "deviation not 0"),
        (PIXELS, {"mean": float("nan")}, "must be finite"),
        (PIXELS, {"mean": (1, 2)}, "give 1 or 3 values"),
        (PIXELS, {"mean": "much"}, "mean is 'much', not numbers"),
        (None, {"std": 2}, "need an input"),
        ([PIXELS, Image.new("L", (2, 2))], None, "both pictures and arrays"),
        ([[[1], [1, 2]]], None, "is no array"),
        (b"bytes", None, "no array of numbers: it is bytes"),
        (object(), None, "no array of numbers"),
        ([], None, "but got 0"),
    ],
)
def test_mistakes_in_python(source, scaling, message):
    with pytest.raises(SystoliteError, match=message):
        samples(source, scaling=scaling and PixelScaling(**scaling))


@pytest.mark.parametrize("name", ["x.csv", "x.wav", "x.xlsx", "x"])
def test_a_file_of_another_form_gets_the_list_of_forms(tmp_path, name):
    (tmp_path / name).write_text("PK" * (name == "x.xlsx") + "1,2,3")
    with pytest.raises(SystoliteError, match=r"none of the forms.*\n.*\.npz.*\.bin.*PNG"):
        read(tmp_path / name)


def test_an_array_over_the_limit_is_refused_unread(tmp_path):
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.int8, (2**31 // 72, 6, 4, 3))  # Sparse.
    with pytest.raises(SystoliteError, match="over the limit of 1024 MiB"):
        read(tmp_path / "x.npy")

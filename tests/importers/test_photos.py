"""`robot-rl data import` of photos, as people save them."""

import io
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from PIL import Image, ImageCms

from robot_datasets import Dataset, Recorder
from robot_datasets.errors import ArgumentError, SourceFormatError
from robot_rl import import_data
from robot_rl.robot.config.observation_sources import ImageSource
from tests.support.robots import JOINT_ARM, create_robot, write_robot_file
from tests.support.synthetic import CAMERA_SPEC, SPEC

QUADRANT_COLOURS = np.uint8([[(200, 30, 30), (30, 200, 30)], [(30, 30, 200), (128, 128, 128)]])
IMAGE = Image.fromarray(QUADRANT_COLOURS).resize((640, 480), Image.Resampling.NEAREST)
CROPPED_CAMERA = {"topic": "/camera", "size": {"width": 16, "height": 12}}
CROPPED_CAMERA["crop"] = {"left": 100, "top": 50, "width": 400, "height": 300}


@pytest.fixture
def photo_directory(tmp_path):
    (tmp_path / "photos").mkdir()
    return tmp_path / "photos"


def import_photo_frames(photo_directory, spec=CAMERA_SPEC, **options):
    dataset_directory = photo_directory.parent / "data"
    Recorder(dataset_directory, spec).add_examples(
        [{key.name: np.zeros(key.shape, key.dtype) for key in spec.observations}]
    )
    import_data(photo_directory, dataset_directory, **options)
    *_, examples = Dataset(dataset_directory).read_standalone_examples()
    assert list(examples) == Dataset(dataset_directory).example_keys == ["camera"]
    return examples["camera"].astype(int)


def save_with_exif_rotation(path):
    exif = Image.Exif()
    exif[0x0112] = 6  # the viewer must rotate it clockwise
    IMAGE.resize((4032, 3024), 0).rotate(90, expand=True).save(path, exif=exif)


def save_with_swapped_icc_profile(path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"????").replace(b"gXYZ", b"rXYZ").replace(b"????", b"gXYZ")
    Image.fromarray(np.array(IMAGE)[..., [1, 0, 2]]).save(path, icc_profile=swapped)


PHOTO_WRITERS = {
    "IMG_0001.JPG": save_with_exif_rotation,
    "portrait mode.jpeg": lambda path: IMAGE.save(
        path, "MPO", save_all=True, append_images=[IMAGE.rotate(180)]
    ),
    "Screenshot 10.41.05\u202fAM.png": lambda path: IMAGE.convert("RGBA").resize((1281, 959)).save(path),
    "profile.png": save_with_swapped_icc_profile,
    "palette.PNG": lambda path: IMAGE.quantize(8).save(path),
    "print.jpg": lambda path: IMAGE.convert("CMYK").save(path),
    "really a jpeg.png": lambda path: IMAGE.save(path, "JPEG", progressive=True),
    "shared.webp": IMAGE.save,
    "frame.bmp": lambda path: IMAGE.resize((64, 48)).save(path),
}


@pytest.mark.parametrize("name", PHOTO_WRITERS)
def test_photo_formats_import_to_same_frame(photo_directory, name):
    PHOTO_WRITERS[name](photo_directory / name)
    for unrelated_name in ("._IMG_0001.JPG", ".DS_Store", "Thumbs.db", "IMG_0001.AAE", "IMG_0001.MOV"):
        (photo_directory / unrelated_name).write_text("not an image")
    (frame,) = import_photo_frames(photo_directory)
    assert np.abs(frame[12::24, 16::32] - QUADRANT_COLOURS).max() <= 4


def test_greyscale_and_transparency_convert_to_rgb(photo_directory):
    Image.new("L", (30, 30), 100).save(photo_directory / "a.png")
    Image.fromarray(np.full((30, 30), 100 * 257, np.uint16)).save(photo_directory / "b.png")
    Image.new("LA", (30, 30), (200, 128)).save(photo_directory / "c.png")
    assert (import_photo_frames(photo_directory) == 100).all()


def test_photo_is_cropped_and_resized_like_camera_message(photo_directory, cli, tmp_path):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8))
    image.save(png := io.BytesIO(), "PNG")
    live_frame = ImageSource(**CROPPED_CAMERA).assemble_value(
        [SimpleNamespace(format="png", data=png.getvalue())]
    )
    image.save(photo_directory / "whole.png")
    image.resize((1280, 960), 0).save(photo_directory / "on a screen of twice the density.png")
    Image.fromarray(live_frame).save(photo_directory / "frame.png")
    robot_fields = JOINT_ARM | {
        "observations": JOINT_ARM["observations"] | {"camera": {"kind": "image", **CROPPED_CAMERA}}
    }
    command = [
        "data",
        "import",
        photo_directory,
        "--out",
        tmp_path / "new",
        "--robot",
        write_robot_file(tmp_path, robot_fields),
    ]
    assert "--resolution" in cli(*command)[2]
    assert "aspect ratio" in cli(*command, "--resolution", 640, 360)[2]
    assert cli(*command, "--resolution", 640, 480)[:2] == (0, f"Added 3 examples to {tmp_path / 'new'}.\n")
    dataset = Dataset(tmp_path / "new")
    np.testing.assert_array_equal(next(dataset.read_standalone_examples())["camera"], [live_frame] * 3)
    assert dataset.spec == create_robot(robot_fields).spec


def test_invalid_photos_are_named_and_abort_import(photo_directory, tmp_path):
    IMAGE.save(photo_directory / "good.png")
    IMAGE.save(photo_directory / "cut.jpg")
    (photo_directory / "cut.jpg").write_bytes((photo_directory / "cut.jpg").read_bytes()[:2000])
    (photo_directory / "empty.png").touch()
    (photo_directory / "IMG_2.HEIC").write_text("ftypheic")
    Image.new("1", (12_000, 12_000)).save(photo_directory / "huge.png")
    with pytest.raises(SourceFormatError) as error:
        import_data(photo_directory, tmp_path / "data", task="arm/reach-pixels", camera="wrist")
    for part in (
        "cut.jpg, empty.png: The file is damaged",
        "IMG_2.HEIC: .HEIC",
        "huge.png",
        "120 megapixels",
    ):
        assert part in str(error.value)
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--robot ROBOT.yaml or --task"),
        ({"task": "arm/reach"}, "-pixels"),
        ({"task": "arm/reach-pixels"}, "--camera: camera or wrist"),
        ({"task": "arm/reach-pixels", "camera": "wirst"}, "Did you mean 'wrist'"),
    ],
)
def test_ambiguous_camera_is_rejected(photo_directory, tmp_path, options, message):
    IMAGE.save(photo_directory / "good.png")
    with pytest.raises(ArgumentError, match=message):
        import_data(photo_directory, tmp_path / "data", **options)


def test_only_partial_examples_need_format_version_2(tmp_path):
    recorder = Recorder(tmp_path, SPEC)
    example = {"position": [0, 0, 0], "grip": 0}
    for keys, version in ((None, 1), (["grip", "position"], 1), (["grip"], 2)):
        with h5py.File(recorder.add_examples([example], keys)) as file:
            assert file.attrs["format_version"] == version


def test_episodes_option_limits_photos_by_name(photo_directory):
    for index in range(3):
        Image.new("RGB", (64, 48), (100 * index, 0, 0)).save(photo_directory / f"{index}.png")
    assert import_photo_frames(photo_directory, episodes=2)[:, 0, 0, 0].tolist() == [0, 100]

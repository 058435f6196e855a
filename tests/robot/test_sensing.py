"""Message decoding, topic buffers and time synchronisation."""

import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from robot_rl.robot.config.observation_sources import (
    ImageSource,
    JointStateSource,
    MessageFieldSource,
    PoseSource,
    WrenchSource,
)
from robot_rl.robot.faults import FaultCode, FaultError
from robot_rl.robot.sensing.frozen_camera import FrozenCameraDetector
from robot_rl.robot.sensing.time_sync import TimeSynchronizer
from robot_rl.robot.sensing.topic_buffer import TopicBuffer
from tests.support.robots import (
    JOINT_ARM,
    JOINT_NAMES,
    create_joint_state,
    create_message,
    create_pose,
    create_robot,
    create_vector,
    create_yaw_quaternion,
)

ROS_EPOCH = 1.7e9  # ROS time at our clock's zero


def read_value(source, *messages):
    buffer = TopicBuffer(source, 0.1)
    for sample in messages:
        buffer.add_message(sample, 0.0, ROS_EPOCH)
    if fault := buffer.find_fault(0.0):
        raise FaultError(fault)
    value = buffer.get_value_at()
    assert value.shape == source.create_key("key").shape
    return value


def create_image_message(pixels, encoding, padding=0, stamp=0.0):
    height, width = pixels.shape[:2]
    rows = np.pad(np.ascontiguousarray(pixels).reshape(height, -1).view(np.uint8), ((0, 0), (0, padding)))
    layout = {
        "height": height,
        "width": width,
        "step": rows.shape[1],
        "is_bigendian": pixels.dtype.byteorder == ">",
    }
    return create_message(stamp, encoding=encoding, data=rows.tobytes(), **layout)


def create_camera_source(width=6, height=4, **settings):
    return ImageSource(topic="/camera", size={"width": width, "height": height}, **settings)


PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 4), dtype=np.uint8)


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize(
    ("encoding", "stored_channels", "rgb_channels"),
    [
        ("rgb8", [0, 1, 2], [0, 1, 2]),
        ("bgr8", [2, 1, 0], [0, 1, 2]),
        ("rgba8", [0, 1, 2, 3], [0, 1, 2]),
        ("bgra8", [2, 1, 0, 3], [0, 1, 2]),
        ("mono8", [1], [1, 1, 1]),
    ],
)
def test_rgb_encodings_decode_to_same_pixels(encoding, stored_channels, rgb_channels, padding):
    np.testing.assert_array_equal(
        read_value(
            create_camera_source(), create_image_message(PIXELS[..., stored_channels], encoding, padding)
        ),
        PIXELS[..., rgb_channels],
    )


@pytest.mark.parametrize(
    ("encoding", "order"), [("yuv422_yuy2", "YUYV"), ("yuyv", "YUYV"), ("yuv422", "UYVY")]
)
def test_yuv_follows_bt601(encoding, order):
    colours = np.random.default_rng(0).integers(256, size=(4, 3, 3)).astype(float)
    luma = colours @ [0.299, 0.587, 0.114]
    planes = {
        "Y": 16 + luma * 219 / 255,
        "U": 128 + (colours[..., 2] - luma) / 1.772 * 224 / 255,
        "V": 128 + (colours[..., 0] - luma) / 1.402 * 224 / 255,
    }
    packed = np.stack([planes[letter] for letter in order], -1).round().astype(np.uint8).reshape(4, 6, 2)
    assert (
        np.abs(
            read_value(create_camera_source(), create_image_message(packed, encoding, padding=2))
            - colours.repeat(2, axis=1)
        ).max()
        <= 2
    )


def test_depth_decodes_to_metres_in_either_byte_order():
    metres = np.arange(24.0).reshape(4, 6) / 8
    with_holes = np.where(metres == 0, np.nan, metres)
    for stored, encoding in [((metres * 1000).astype(">u2"), "16UC1"), (with_holes.astype("<f4"), "32FC1")]:
        np.testing.assert_allclose(
            read_value(create_camera_source(depth=True), create_image_message(stored, encoding, 2))[..., 0],
            metres,
            atol=1e-6,
        )


def test_crop_precedes_box_resize():
    Image.fromarray(PIXELS).save(png := io.BytesIO(), "PNG")
    source = create_camera_source(2, 1, crop={"left": 1, "top": 2, "width": 4, "height": 2})
    expected = PIXELS[2:4, 1:5, :3].reshape(2, 2, 2, 3).mean((0, 2))
    assert (
        np.abs(read_value(source, create_message(format="png", data=png.getvalue()))[0] - expected).max() <= 1
    )


def test_rotation_features_are_continuous():
    at_179, flipped, at_181 = (
        read_value(PoseSource(topic="/p"), create_pose((0, 0, 0), q))
        for q in (create_yaw_quaternion(179), -create_yaw_quaternion(179), create_yaw_quaternion(181))
    )
    np.testing.assert_array_equal(at_179, flipped)
    assert np.abs(at_181 - at_179).max() < 0.04
    angle = MessageFieldSource(topic="/p", fields=["theta"], angles=True)
    assert (
        np.abs(
            read_value(angle, create_message(theta=3.14)) - read_value(angle, create_message(theta=-3.14))
        ).max()
        < 0.004
    )


def test_fields_flatten_in_order():
    source = MessageFieldSource(topic="/t", fields=["data.1", "twist.linear", "on", "data"], shape=[7])
    sample = create_message(
        data=np.array([5, 6]), twist=SimpleNamespace(linear=create_vector((1, 2, 3))), on=True
    )
    assert read_value(source, sample).tolist() == [6, 1, 2, 3, 1, 5, 6]
    wrench = SimpleNamespace(force=create_vector((1, 2, 3)), torque=create_vector([np.nan] * 3))
    assert read_value(WrenchSource(topic="/w", values=["force"]), create_message(wrench=wrench)).tolist() == [
        1,
        2,
        3,
    ]


def test_joints_merge_by_name_across_publishers():
    source = JointStateSource(names=JOINT_NAMES, values=["position", "velocity"])
    partial_messages = (
        create_joint_state({"wrist": 3, "other": np.nan, "base": 1}, velocity=[6, 0, 4]),
        create_joint_state({"elbow": 2}, velocity=[5]),
    )
    assert read_value(source, *partial_messages).tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("source", "sample", "pattern"),
    [
        (
            JointStateSource(names=["base"], values=["effort"]),
            create_joint_state({"base": 1}),
            "effort.*'base'",
        ),
        (PoseSource(topic="/p"), create_pose((0, np.inf, 0)), "NaN or infinity"),
        (PoseSource(topic="/p"), create_pose((0, 0, 0), (0, 0, 0, 0)), "quaternion has norm 0"),
        (MessageFieldSource(topic="/t", fields=["dta"]), create_message(data=1.0), "Did you mean 'data'"),
        (MessageFieldSource(topic="/t", fields=["data"]), create_message(data="text"), "type str"),
        (MessageFieldSource(topic="/t", fields=["data"]), create_message(data=1e300), "NaN or infinity"),
        (MessageFieldSource(topic="/t", fields=["data.2"]), create_message(data=[1.0]), "'data.2'.*length 1"),
        (create_camera_source(), create_image_message(PIXELS[..., :1], "bayer_rggb8"), "bayer_rggb8"),
        (create_camera_source(), create_image_message(PIXELS[..., :2], "16UC1"), "depth: true"),
        (create_camera_source(), create_image_message(PIXELS[..., :2], "rgb8"), "6x4 rgb8"),
        (create_camera_source(), create_message(format="jpeg", data=b"\xff\xd8\xff"), "JPEG"),
    ],
)
def test_invalid_message_fault_names_cause(source, sample, pattern):
    with pytest.raises(FaultError, match=pattern) as error:
        read_value(source, sample)
    assert (error.value.fault.code, error.value.fault.subject) == (FaultCode.INVALID_MESSAGE, source.topic)


def test_missing_joint_fault_names_joint():
    with pytest.raises(FaultError) as error:
        read_value(JointStateSource(names=JOINT_NAMES), create_joint_state({"base": 1, "wrist": 2}))
    assert (error.value.fault.code, error.value.fault.subject) == (FaultCode.JOINT_MISSING, "elbow")


def test_frame_aligns_to_delayed_camera_without_waiting_for_slow_topic():
    goal = MessageFieldSource(topic="/goal", fields=["data"], max_age=5)
    synchronizer = TimeSynchronizer(
        {"joints": JointStateSource(names=["base"]), "camera": create_camera_source(1, 1), "goal": goal}, 0.1
    )
    synchronizer.buffers["goal"].add_message(SimpleNamespace(data=7.0), 0.0, ROS_EPOCH)
    for millisecond in range(0, 2000, 2):
        now = millisecond / 1000
        synchronizer.buffers["joints"].add_message(
            create_joint_state({"base": now}, ROS_EPOCH + now), now, ROS_EPOCH + now
        )
        if millisecond % 40 == 0 and 80 <= millisecond <= 1000:
            pixel = np.full((1, 1, 1), (millisecond - 80) // 40, np.uint8)
            synchronizer.buffers["camera"].add_message(
                create_image_message(pixel, "mono8", stamp=ROS_EPOCH + now - 0.08), now, ROS_EPOCH + now
            )
        if 0.1 < now < 1.09:
            frame = synchronizer.get_frame(now)
            capture_time = frame.observation["camera"][0, 0, 0] * 0.04
            assert [*frame.observation["joints"], frame.stamp] == pytest.approx([capture_time] * 2, abs=1e-5)
            assert frame.observation["goal"] == 7
        elif now > 1.11:
            fault = synchronizer.find_fault(now)
            assert (fault.code, fault.subject, fault.limit) == (FaultCode.TOPIC_TIMEOUT, "/camera", 0.1)
            assert fault.value == pytest.approx(now - 1)


@pytest.mark.parametrize("stamp", [0.0, 12.5, ROS_EPOCH + 60], ids=["zero", "device clock", "future"])
def test_implausible_stamp_falls_back_to_arrival_time(stamp):
    synchronizer = TimeSynchronizer({"joints": JointStateSource(names=["base"])}, 0.1)
    synchronizer.buffers["joints"].add_message(create_joint_state({"base": 1}, stamp), 3.0, ROS_EPOCH + 3)
    assert synchronizer.get_frame(3.05).stamp == 3.0


@pytest.mark.parametrize(
    ("get_stamp", "settings", "is_usable"),
    [
        (lambda now: ROS_EPOCH + now - 0.2, {}, True),
        (lambda now: ROS_EPOCH + now - 0.5, {}, False),
        (lambda now: ROS_EPOCH + now - 2, {}, False),
        (lambda now: ROS_EPOCH + now - 2, {"max_delay": 3}, True),
        (lambda now: ROS_EPOCH, {}, False),
        (lambda now: 12.5, {}, False),
        (lambda now: 12.5 + now / 2, {}, True),
        (lambda now: ROS_EPOCH + now + 60, {}, True),
        (lambda now: 0, {}, True),
    ],
    ids=[
        "late",
        "old",
        "very old",
        "allowed",
        "one stamp",
        "one device stamp",
        "slow clock",
        "ahead",
        "zero",
    ],
)
def test_stale_stamps_fault_only_live_buffers(get_stamp, settings, is_usable):
    live, recorded = (
        TopicBuffer(create_camera_source(**settings), 0.1, is_live=is_live) for is_live in (True, False)
    )
    for now in np.arange(16) / 30:
        for buffer in (live, recorded):
            buffer.add_message(
                create_image_message(PIXELS, "rgba8", stamp=get_stamp(now)), now, ROS_EPOCH + now
            )
    fault = live.find_fault(0.5)
    assert (fault and fault.code) == (None if is_usable else FaultCode.STALE_STAMP)
    assert recorded.find_fault(0.5) is None


@pytest.mark.parametrize(
    ("pixels", "move", "settings", "expected_time"),
    [
        (PIXELS, 0.1, {}, 0.5),
        (PIXELS, 0.01, {}, 2.3),
        (PIXELS * 0, 0.1, {}, 2.2),
        (PIXELS, 0, {}, None),
        (PIXELS, 0.1, {"may_repeat": True}, None),
        (None, 0.1, {}, None),
    ],
    ids=["moving", "moving slowly", "saturated", "at rest", "allowed", "changing"],
)
def test_repeated_image_during_motion_is_camera_frozen_fault(pixels, move, settings, expected_time):
    rng = np.random.default_rng(0)
    buffer = TopicBuffer(create_camera_source(**settings), 0.2)
    detector = FrozenCameraDetector(create_robot(JOINT_ARM), {"camera": buffer})
    fault_time = None
    for now in np.arange(40) / 10:
        sent = rng.integers(256, size=PIXELS.shape, dtype=np.uint8) if pixels is None else pixels
        buffer.add_message(create_image_message(sent, "rgba8", stamp=ROS_EPOCH + now), now, ROS_EPOCH + now)
        detector.update(np.array([0, move, 0]), {"camera": buffer.get_value_at()})
        if fault := buffer.find_fault(now):
            assert (fault.code, fault.subject) == (FaultCode.CAMERA_FROZEN, "/camera")
            fault_time = fault_time or now
    assert fault_time == (expected_time and pytest.approx(expected_time, abs=0.11))
    buffer.add_message(create_image_message(255 - PIXELS, "rgba8"), 4, ROS_EPOCH + 4)
    assert buffer.find_fault(4) is None


@pytest.mark.parametrize("seed", range(20))
def test_frame_uses_readings_nearest_to_latest_common_time(seed):
    """Each topic sends its own capture times, at its own uneven rate and with its own delay."""
    rng = np.random.default_rng(seed)
    names = ["a", "b", "c"]
    synchronizer = TimeSynchronizer(
        {name: MessageFieldSource(topic=name, fields=["data"]) for name in names}, 0.1
    )
    events = []
    received = {name: [] for name in names}
    frame_count = 0
    for name in names:
        captures = np.cumsum(rng.uniform(0, rng.choice([0.01, 0.05, 0.15]), 400))
        delay = rng.uniform(0, 0.3)
        events += [(capture + delay, name, capture) for capture in captures[captures < 2]]
    for now, name, capture in sorted(events):
        synchronizer.buffers[name].add_message(
            create_message(ROS_EPOCH + capture, data=capture), now, ROS_EPOCH + now
        )
        received[name].append((capture, now))
        if not all(readings and now - readings[-1][1] <= 0.1 for readings in received.values()):
            with pytest.raises(FaultError):
                synchronizer.get_frame(now)
            continue
        frame = synchronizer.get_frame(now)
        time = min(readings[-1][0] for readings in received.values())
        assert frame.stamp == pytest.approx(time, abs=1e-6)
        for key, readings in received.items():
            nearest = min(abs(capture - time) for capture, _ in readings)
            assert abs(frame.observation[key][0] - time) == pytest.approx(nearest, abs=2e-6)
        frame_count += 1
    assert frame_count > 10


@pytest.mark.parametrize("seed", range(20))
def test_random_padding_and_crop_preserve_pixels(seed):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(256, size=(*rng.integers(1, 40, 2), 3), dtype=np.uint8)
    (top, bottom), (left, right) = (sorted(rng.choice(n + 1, 2, replace=False)) for n in pixels.shape[:2])
    size = {"width": int(right - left), "height": int(bottom - top)}
    source = create_camera_source(**size, crop={"left": int(left), "top": int(top), **size})
    Image.fromarray(pixels).save(png := io.BytesIO(), "PNG")
    for sent in (
        create_image_message(pixels[..., ::-1], "bgr8", rng.integers(9)),
        create_message(format="png", data=png.getvalue()),
    ):
        np.testing.assert_array_equal(read_value(source, sent), pixels[top:bottom, left:right])


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "rgb8", "yuyv", "mono8", "16UC1", "32FC1"])
def test_corrupt_image_gives_finite_frame_or_fault(kind):
    rng = np.random.default_rng(0)
    rejected_count = 0
    for _ in range(400):
        if kind in ("PNG", "JPEG"):
            Image.fromarray(PIXELS[..., :3]).save(file := io.BytesIO(), kind)
            data = np.frombuffer(file.getvalue(), np.uint8).copy()
            data[rng.integers(len(data), size=2)] = rng.choice([0, 1, 4, 255], 2)
            sent = create_message(format=kind, data=data.tobytes())
        else:
            layout = dict(zip(("width", "height", "step"), rng.integers([8, 8, 40]).tolist(), strict=True))
            sent = create_message(
                encoding=kind, data=rng.bytes(rng.integers(300)), is_bigendian=False, **layout
            )
        try:
            assert np.isfinite(read_value(create_camera_source(depth=kind.endswith("C1")), sent)).all()
        except FaultError:
            rejected_count += 1
    assert 0 < rejected_count < 400

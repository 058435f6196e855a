"""ROS 2 bags, as the rosbags library writes them."""

import sqlite3
from contextlib import closing
from itertools import chain
from operator import itemgetter

import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from robot_datasets import Dataset, Ending, Mark, UserError
from robot_datasets.errors import SourceFormatError
from robot_rl import import_data
from tests.support.format_fixtures import PUBLIC_DATA_DIRECTORY, requires_public_data
from tests.support.robots import CARTESIAN_ARM, JOINT_ARM, JOINT_NAMES, write_robot_file
from tests.support.synthetic import assert_same_episode

TYPE_STORE = get_typestore(Stores.ROS2_JAZZY)
EPOCH = 1_700_000_000
SPEEDS = np.array([0.1, -0.2, 0.3])
EMPTY_ARRAY = np.array([])
CAMERA = {"kind": "image", "topic": "/camera", "size": {"width": 4, "height": 4}}
GRIPPER = {"topic": "/grip", "type": "std_msgs/msg/Float64", "field": "data", "open": 0.08, "closed": 0}


def create_message(name, *fields):
    return TYPE_STORE.types[name.replace("/", "/msg/")](*fields)


def create_header(time):
    return create_message(
        "std_msgs/Header",
        create_message("builtin_interfaces/Time", *divmod(to_nanoseconds(time), 10**9)),
        "base",
    )


def to_nanoseconds(time):
    return EPOCH * 10**9 + round(time * 1e9)


def generate_joint_states(seconds=2.0):
    """At 200 Hz, in another order each time."""
    for index, time in enumerate(np.arange(0, seconds, 0.005)):
        order = np.roll(range(3), index)
        state = (
            create_header(time),
            [JOINT_NAMES[joint] for joint in order],
            (SPEEDS * time)[order],
            EMPTY_ARRAY,
            EMPTY_ARRAY,
        )
        yield time, "/joint_states", create_message("sensor_msgs/JointState", *state)


def create_pose(time, x, yaw):
    orientation = create_message("geometry_msgs/Quaternion", 0, 0, np.sin(yaw / 2), np.cos(yaw / 2))
    return create_message(
        "geometry_msgs/PoseStamped",
        create_header(time),
        create_message("geometry_msgs/Pose", create_message("geometry_msgs/Point", x, 0, 0), orientation),
    )


def write_bag(path, *streams, storage=StoragePlugin.MCAP):
    with Writer(path, version=9, storage_plugin=storage) as writer:
        connections = {}
        for time, topic, message in sorted(chain(*streams), key=itemgetter(0)):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=TYPE_STORE)
            writer.write(
                connections[topic],
                to_nanoseconds(time),
                TYPE_STORE.serialize_cdr(message, message.__msgtype__),
            )
    return path


def import_episodes(tmp_path, source, robot, **options):
    import_data(source, tmp_path / "data", robot=write_robot_file(tmp_path, robot), **options)
    return list(Dataset(tmp_path / "data").episodes())


@pytest.mark.parametrize("storage", StoragePlugin)
def test_joints_align_to_delayed_camera_and_gap_splits_episode(tmp_path, storage):
    def generate_images():
        for time in np.arange(0, 3.9, 0.05):
            bgr = np.tile(np.uint8([0, round(time * 20), 255]), 64)
            if not 1.5 < time < 2.5:
                yield (
                    time + 0.08,
                    "/camera",
                    create_message("sensor_msgs/Image", create_header(time), 8, 8, "bgr8", 0, 24, bgr),
                )

    robot = JOINT_ARM | {"observations": JOINT_ARM["observations"] | {"camera": CAMERA}}
    episodes = import_episodes(
        tmp_path,
        write_bag(tmp_path / "bag", generate_joint_states(4), generate_images(), storage=storage),
        robot,
        from_motion=True,
    )
    assert [episode.ending for episode in episodes] == [Ending.INTERRUPTED, Ending.TRUNCATED]
    assert [int(sum(episode.marks == Mark.YES)) for episode in episodes] == [0, 5]
    for episode in episodes:
        red, green, blue = episode.observations["camera"][:, 0, 0].T
        assert len(episode) >= 13
        assert (set(red), set(blue)) == ({255}, {0})
        assert np.diff(green).max() == 2
        np.testing.assert_allclose(episode.observations["joints"], np.outer(green / 20, SPEEDS), atol=1e-5)
        np.testing.assert_allclose(
            episode.actions, np.diff(episode.observations["joints"], axis=0), atol=1e-6
        )


def create_trajectory(time, target):
    point = create_message(
        "trajectory_msgs/JointTrajectoryPoint",
        target[::-1].copy(),
        EMPTY_ARRAY,
        EMPTY_ARRAY,
        EMPTY_ARRAY,
        create_message("builtin_interfaces/Duration", 0, 0),
    )
    return create_message("trajectory_msgs/JointTrajectory", create_header(time), JOINT_NAMES[::-1], [point])


def test_action_is_change_of_commanded_target(tmp_path):
    deltas = np.random.default_rng(0).uniform(-0.05, 0.05, (19, 3))
    commands = [
        (0.1 * step + 0.002, "/arm/joint_trajectory", create_trajectory(0, target))
        for step, target in enumerate(deltas.cumsum(0))
    ]
    gripper_commands = [(0.502, "/grip", create_message("std_msgs/Float64", 0.0))]
    (episode,) = import_episodes(
        tmp_path,
        write_bag(tmp_path / "bag", generate_joint_states(), commands, gripper_commands),
        JOINT_ARM | {"gripper": GRIPPER},
    )
    np.testing.assert_allclose(episode.actions, np.c_[deltas, [-1] * 5 + [1] * 14], atol=1e-6)


@pytest.mark.parametrize("kind", ["pose", "twist", "motion"])
def test_cartesian_actions_take_shortest_rotation(tmp_path, kind):
    times = np.arange(0, 1, 0.01)
    measured = [
        (time, "/pose", create_pose(time, 0.1 * time, (2.9 + 0.5 * time + np.pi) % (2 * np.pi) - np.pi))
        for time in times
    ]
    twist = create_message(
        "geometry_msgs/Twist",
        create_message("geometry_msgs/Vector3", 0.1, 0, 0),
        create_message("geometry_msgs/Vector3", 0, 0, 0.5),
    )
    commands = {
        "pose": [
            (time + 0.001, "/target", create_pose(time, 0.1 * (time + 0.01), 2.9 + 0.5 * (time + 0.01)))
            for time in times
        ],
        "twist": [
            (
                time + 0.001,
                "/target",
                create_message("geometry_msgs/TwistStamped", create_header(time), twist),
            )
            for time in times
        ],
    }
    robot = CARTESIAN_ARM | {"command": {"kind": "twist" if kind == "twist" else "pose", "topic": "/target"}}
    source = write_bag(tmp_path / "bag", measured, commands.get(kind, []))
    (episode,) = import_episodes(tmp_path, source, robot, from_motion=kind == "motion")
    np.testing.assert_allclose(episode.actions, [[0.01, 0, 0, 0, 0, 0.05]] * 9, atol=1e-6)


def test_directory_of_bags_imports_without_metadata(tmp_path):
    (tmp_path / "bags").mkdir()
    for seconds in (1, 2):
        last = write_bag(
            tmp_path / f"bags/take_{seconds}", generate_joint_states(seconds), storage=StoragePlugin.SQLITE3
        )
    (last / "metadata.yaml").unlink()
    assert list(map(len, import_episodes(tmp_path, tmp_path / "bags", JOINT_ARM, from_motion=True))) == [
        9,
        19,
    ]


def truncate_bag(directory):
    path = next(path for path in directory.iterdir() if path.suffix != ".yaml")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def delete_messages(directory):
    with closing(sqlite3.connect(next(directory.glob("*.db3")))) as database, database:
        database.execute("DELETE FROM messages WHERE id > 300")


MISSPELT = {"observations": {"joints": {"kind": "joints", "names": JOINT_NAMES, "topic": "/joint_state"}}}
INVALID_BAGS = {
    "no messages on /joint_state. Did you mean '/joint_states'?": (MISSPELT, None),
    "reading of thumb": (
        {"observations": {"joints": {"kind": "joints", "names": [*JOINT_NAMES, "thumb"]}}},
        None,
    ),
    "/joint_states has type sensor_msgs/msg/JointState": (
        {"observations": {"a": CAMERA | {"topic": "/joint_states"}}},
        None,
    ),
    "no commands for the gripper": ({"gripper": GRIPPER}, None),
    "'wrist'": ({"action": {"kind": "joints", "max_turn": 0.025}}, None),
    "damaged or incomplete": ({}, truncate_bag),
    "300 of the 400 messages": ({}, delete_messages),
}


@pytest.mark.parametrize(
    ("message", "storage"),
    [
        *((message, StoragePlugin.SQLITE3) for message in INVALID_BAGS),
        ("damaged or incomplete", StoragePlugin.MCAP),
    ],
)
def test_invalid_bag_reports_cause_and_writes_nothing(tmp_path, cli, message, storage):
    changes, damage = INVALID_BAGS[message]
    source = write_bag(tmp_path / "bag", generate_joint_states(), storage=storage)
    robot = write_robot_file(tmp_path, JOINT_ARM | changes)
    if damage:
        damage(source)
    status, _, stderr = cli(
        "data", "import", source, "--out", tmp_path / "data", "--robot", robot, "--from-motion"
    )
    assert status == 1
    assert message in stderr
    assert sorted(tmp_path.iterdir()) == [source, robot]


def test_trailing_bytes_are_ignored_and_truncation_is_rejected(tmp_path):
    source = write_bag(tmp_path / "bag", generate_joint_states(), storage=StoragePlugin.SQLITE3)

    def update_message_data(expression):
        with closing(sqlite3.connect(next(source.glob("*.db3")))) as database, database:
            database.execute(f"UPDATE messages SET data = CAST({expression} AS BLOB)")

    import_episodes(tmp_path, source, JOINT_ARM, from_motion=True)
    update_message_data("data || zeroblob(8)")
    assert_same_episode(*import_episodes(tmp_path, source, JOINT_ARM, from_motion=True))
    update_message_data("substr(data, 1, length(data) - 24)")
    with pytest.raises(UserError, match="damaged"):
        import_episodes(tmp_path, source, JOINT_ARM, from_motion=True)


def test_undefined_message_type_is_named(tmp_path):
    reading = 0.0, "/probe", create_message("std_msgs/Float64", 1.0)
    source = write_bag(tmp_path / "bag", generate_joint_states(), [reading], storage=StoragePlugin.SQLITE3)
    (source / "metadata.yaml").unlink()
    with closing(sqlite3.connect(next(source.iterdir()))) as database, database:
        database.execute("DELETE FROM message_definitions")
        database.execute("UPDATE topics SET type = 'arm_msgs/msg/State' WHERE name = '/probe'")
    probed = {"observations": {"probe": {"kind": "fields", "topic": "/probe", "fields": ["data"]}}}
    with pytest.raises(SourceFormatError, match="does not define arm_msgs/msg/State, the type of /probe"):
        import_episodes(tmp_path, next(source.iterdir()), JOINT_ARM | probed, from_motion=True)
    assert len(*import_episodes(tmp_path, next(source.iterdir()), JOINT_ARM, from_motion=True)) == 19


def test_from_motion_must_be_requested(tmp_path, cli):
    command = (
        "data",
        "import",
        write_bag(tmp_path / "bag", generate_joint_states()),
        "--out",
        tmp_path / "data",
    )
    assert "--robot ROBOT.yaml" in cli(*command)[2]
    assert "pass --from-motion" in cli(*command, "--robot", write_robot_file(tmp_path, JOINT_ARM))[2]


@requires_public_data
def test_public_bag_joints_follow_robot_yaml_order(tmp_path):
    with AnyReader([PUBLIC_DATA_DIRECTORY / "kuka_bag"], default_typestore=TYPE_STORE) as reader:
        states = [
            reader.deserialize(raw, connection.msgtype)
            for connection, _, raw in reader.messages()
            if connection.topic == "/joint_states"
        ]
    names = sorted(states[0].name)
    assert names != states[0].name
    limits = JOINT_ARM["limits"] | {"joints": {name: [-3, 3] for name in names}}
    robot = {
        "joints": {"names": names},
        "observations": {"q": {"kind": "joints", "names": names}},
        "limits": limits,
    }
    (episode,) = import_episodes(
        tmp_path, PUBLIC_DATA_DIRECTORY / "kuka_bag", JOINT_ARM | robot, from_motion=True
    )
    recorded = np.float32([[state.position[state.name.index(name)] for name in names] for state in states])
    assert len(episode) == 70
    assert len(set(episode.observations["q"][0])) == 7
    assert all((recorded == frame).all(1).any() for frame in episode.observations["q"])


def test_episodes_option_limits_bags(tmp_path):
    (tmp_path / "bags").mkdir()
    for seconds in (1, 2):
        write_bag(tmp_path / f"bags/{seconds}", generate_joint_states(seconds))
    (episode,) = import_episodes(tmp_path, tmp_path / "bags", JOINT_ARM, from_motion=True, episodes=1)
    assert 0.5 < episode.stamps[-1] <= 1

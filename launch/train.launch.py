"""Online training: the robot collects episodes, the workstation trains, and the operator intervenes."""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource

OPTIONAL_ARGUMENTS = {
    "role": "both (the default), robot or workstation. The robot ignores the arguments below.",
    "data": "Datasets of demonstrations or success examples, separated by commas.",
    "preset": "A preset that trains online. By default rce.",
    "steps": "The number of environment steps after which the launch exits. By default the preset's.",
    "start": "A run to initialise the networks from, such as one of rce-offline.",
    "settings": "Overrides of the preset, separated by spaces, such as updates_per_step=8.",
    "device": "cpu, cuda or cuda:N. By default a GPU, if there is one.",
}


def generate_launch_description():
    nodes = PythonLaunchDescriptionSource(str(Path(__file__).with_name("nodes.launch.py")))
    return LaunchDescription(
        [
            DeclareLaunchArgument("out", description="The run directory. An existing run is resumed."),
            *(
                DeclareLaunchArgument(name, default_value="", description=description)
                for name, description in OPTIONAL_ARGUMENTS.items()
            ),
            IncludeLaunchDescription(nodes, launch_arguments=[("robot_rl_mode", "train")]),
        ]
    )

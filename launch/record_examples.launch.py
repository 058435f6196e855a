"""Teleoperate the robot, and record demonstrations with success labels."""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource


def generate_launch_description():
    nodes = PythonLaunchDescriptionSource(str(Path(__file__).with_name("nodes.launch.py")))
    return LaunchDescription(
        [
            DeclareLaunchArgument("dataset", description="The directory to add the episodes to."),
            IncludeLaunchDescription(nodes, launch_arguments=[("robot_rl_mode", "record_examples")]),
        ]
    )

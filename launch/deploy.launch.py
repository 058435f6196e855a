"""Run an exported policy."""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource


def generate_launch_description():
    nodes = PythonLaunchDescriptionSource(str(Path(__file__).with_name("nodes.launch.py")))
    return LaunchDescription(
        [
            DeclareLaunchArgument("policy", description="An ONNX file."),
            DeclareLaunchArgument(
                "dataset", default_value="", description="A directory to record the episodes in."
            ),
            DeclareLaunchArgument(
                "goal", default_value="", description="For c-learning: a dataset with success examples."
            ),
            DeclareLaunchArgument(
                "goal_topic", default_value="", description="For c-learning: a topic of Float64MultiArray."
            ),
            IncludeLaunchDescription(nodes, launch_arguments=[("robot_rl_mode", "deploy")]),
        ]
    )

"""Record a policy's episodes."""

from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import ThisLaunchFileDir

from launch import LaunchDescription


def generate_launch_description():
    nodes = PythonLaunchDescriptionSource([ThisLaunchFileDir(), "/nodes.launch.py"])
    return LaunchDescription(
        [
            DeclareLaunchArgument("dataset", description="The folder to add the episodes to."),
            DeclareLaunchArgument("policy", description="scripted, random or FILE.onnx."),
            IncludeLaunchDescription(nodes, launch_arguments=[("robot_rl_mode", "collect")]),
        ]
    )

<?xml version="1.0"?>
<package format="3">
  <name>robot_rl</name>
  <version>0.1.0</version>
  <description>Teach a ROS 2 robot a task from examples of success, with no reward function.</description>
  <maintainer email="maintainers@example.org">The robot_rl authors</maintainer>
  <license>MIT</license>

  <!-- The Python dependencies are in pyproject.toml. Distributions' versions of them are too old. -->
  <exec_depend>control_msgs</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>joy</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>rosgraph_msgs</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>trajectory_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>

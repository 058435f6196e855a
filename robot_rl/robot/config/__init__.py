"""The schemas of robot.yaml and of the launch arguments."""

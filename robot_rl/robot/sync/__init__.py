"""Transfer of episodes and policies between the robot and the workstation."""

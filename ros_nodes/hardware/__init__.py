"""Interfaces to the robot driver: commands, controller parameters and diagnostics."""

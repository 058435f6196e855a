"""The control loop and the policies that run in it. Nothing here imports torch."""

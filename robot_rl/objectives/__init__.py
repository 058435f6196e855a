"""Critic losses, the success classifier, and transfer with successor features."""

"""Command-line tools that accompany the nodes."""

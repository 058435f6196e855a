"""The replay buffer and batch sampling."""

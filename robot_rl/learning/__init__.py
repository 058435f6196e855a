"""The replay buffer and the actor-critic update that all objectives share."""

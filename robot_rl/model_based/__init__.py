"""Model-based RL: a dynamics ensemble, and its use in batches, critic targets or the actor's gradient."""

"""Recording of episodes and success examples."""

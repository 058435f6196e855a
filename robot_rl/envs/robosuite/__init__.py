"""robosuite tasks, and replay of raw robosuite demonstrations."""

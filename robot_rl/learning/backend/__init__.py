"""Device selection, CUDA graphs, the optimiser and random number generation."""

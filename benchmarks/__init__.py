"""Speed and learning benchmarks. Each prints a table and, as its last line, one JSON object."""

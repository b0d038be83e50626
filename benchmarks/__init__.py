"""Speed and memory measurements; docs/performance.md has their commands and results."""

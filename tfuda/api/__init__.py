"""Whole runs from Python: `train`, `adapt`, and the `Run` that they leave."""

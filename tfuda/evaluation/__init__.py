"""Scores of predictions and features, with and without target labels."""

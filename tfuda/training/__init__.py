"""Optimizer, schedules, devices, checkpoints and the training loop."""

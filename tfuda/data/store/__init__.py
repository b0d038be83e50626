"""Decoded images, kept once on disk and read a few rows at a time."""

"""A finished run, opened: predicting, verifying and exporting."""

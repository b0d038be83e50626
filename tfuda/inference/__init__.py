"""A finished run, opened: predicting, evaluating and verifying."""

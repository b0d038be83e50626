"""Many runs, and their tables beside the papers'."""

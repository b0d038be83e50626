"""Settings, a run, and the run's folder."""

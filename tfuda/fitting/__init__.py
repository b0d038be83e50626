"""From a task and recipes to the classifier that is kept. It knows nothing of settings."""

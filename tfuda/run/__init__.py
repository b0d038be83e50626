"""From settings to a finished folder: the task, its recipes, their fits and the choice."""

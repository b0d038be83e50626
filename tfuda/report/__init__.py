"""Results in plain words, and the self-contained HTML pages of a run and of an evaluation."""

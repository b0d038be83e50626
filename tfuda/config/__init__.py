"""Settings by topic, their defaults, and flagfiles."""

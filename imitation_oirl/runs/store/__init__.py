"""A run's files, and reading them without running their code."""

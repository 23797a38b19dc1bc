"""A run's calls to language models: the check before it starts, the journals, and the usage and budget."""

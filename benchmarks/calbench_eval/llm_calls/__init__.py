"""A run's calls to language models: journals and budgets, the judge, and reflection."""

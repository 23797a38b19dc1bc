"""Loading and saving files, and validating the settings and records in them."""

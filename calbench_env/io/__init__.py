"""Reading and writing files, and validating the settings and records in them."""

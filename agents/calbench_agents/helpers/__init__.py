"""Functions for writing a policy: reading the messages of a view, and booking a slot."""

"""Finds statements in free text, by rules about English that need no model. See docs/readers.md."""

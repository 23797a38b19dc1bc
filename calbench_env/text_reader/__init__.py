"""The offline reader: finds statements in English text by rules, with no model. See docs/reference/readers.md."""

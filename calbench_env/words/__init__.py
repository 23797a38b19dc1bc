"""Free text: the statements that it makes (docs/reference/readers.md) and the slots that it gives away (words.md)."""

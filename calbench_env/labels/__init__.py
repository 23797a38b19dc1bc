"""Private labels that describe errands, and the detection of their leaks. See docs/reference/labels.md."""

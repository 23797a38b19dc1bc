"""Private labels: what errands are, and who let that slip. See docs/labels.md."""

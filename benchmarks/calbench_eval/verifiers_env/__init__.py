"""CalBench as an environment of verifiers, on the seats' tools. See docs/guides/tools.md."""

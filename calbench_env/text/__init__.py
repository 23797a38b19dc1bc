"""The text interface: views become prompts, and replies become turns. See docs/reference/prompts.md."""

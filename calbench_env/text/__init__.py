"""The game in words: views become prompts, and replies become turns. See docs/text.md."""

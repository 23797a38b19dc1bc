"""What a run does for language models: seats them, checks them, journals their calls and keeps the accounts."""

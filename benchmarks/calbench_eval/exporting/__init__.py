"""Turns a run's games into chats for fine-tuning."""

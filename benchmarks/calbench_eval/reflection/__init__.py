"""Reflection: after a game, asks its models what each round taught them."""

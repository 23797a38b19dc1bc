"""Prices free text by the slots that it names, without reading what it says of them."""

"""Shim."""

from calbench_agents.helpers.free_text import (  # noqa: F401
    AFTER_ALL,
    GIVING_UP,
    WHICH_SLOT,
    YES_OR_NO,
    ask_again,
    hears_words,
    is_doubtful,
    is_withdrawn,
    keep_looking,
)

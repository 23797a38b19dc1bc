"""Shim."""

from calbench_env.render import (  # noqa: F401
    LEGEND,
    block,
    cell,
    counted,
    describe_action,
    describe_attempt,
    headline,
    phrases,
    printable,
    render_text,
    transcript,
)

"""Renders a user's template with a limit on its work. Jinja's sandbox limits only the length of a single `range`.

The limit counts steps, not seconds, so that a template passes or fails alike on every machine.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from types import GeneratorType
from typing import Any

from jinja2 import StrictUndefined, Template, nodes, pass_context
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import generate_lorem_ipsum
from jinja2.visitor import NodeTransformer

OPTIONS: dict[str, Any] = {"undefined": StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
MAX_STEPS = 500_000
MAX_LENGTH = 10**7
_MAX_BITS = 2**16
_ITEMS_PER_STEP = 100
_COUNT = "count steps"  # The name of a filter and of its variable. The space keeps it apart from a template's names.
_SEQUENCES = (str, bytes, list, tuple, range)


def render_bounded(source: str, variables: Mapping[str, Any]) -> str:
    text = _compile(source).render({**variables, _COUNT: _Budget()})
    _check_length(len(text))
    return text


class _Budget:
    def __init__(self) -> None:
        self._left = MAX_STEPS

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise SecurityError(f"takes more than {MAX_STEPS:,} steps; check its loops and macros")

    def count(self, value: Any) -> Any:
        """Return the value, after spending a step on it, and more if it is long."""
        if isinstance(value, GeneratorType):
            return self._each(value)
        length = len(value) if isinstance(value, _SEQUENCES) else 0
        _check_length(length)
        self.spend(1 + length // _ITEMS_PER_STEP)
        return value

    def _each(self, items: Iterator[Any]) -> Iterator[Any]:
        for item in items:
            yield self.count(item)


def _check_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise SecurityError(f"makes a text or list longer than {MAX_LENGTH:,}")


@pass_context
def _count(context: Context, value: Any) -> Any:
    return context[_COUNT].count(value)


@pass_context
def _lipsum(context: Context, n: int = 5, html: bool = True, min: int = 20, max: int = 100) -> str:
    context[_COUNT].spend(abs(n) * (1 + abs(max)))
    return generate_lorem_ipsum(n, html, min, max)


class _Environment(ImmutableSandboxedEnvironment):
    # One use of these can take minutes, so the size of the result is checked before it is computed.
    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() + right.bit_length() if operator == "*" else (left.bit_length() - 1) * right
            if left and bits > _MAX_BITS:
                raise SecurityError(f"makes a number of more than {_MAX_BITS:,} bits")
        for sequence, times in ((left, right), (right, left)):
            if isinstance(sequence, _SEQUENCES) and isinstance(times, int):
                _check_length(len(sequence) * times)
        return super().call_binop(context, operator, left, right)


class _Counting(NodeTransformer):
    """Rewrites a template so that each pass of a loop, and each value that it computes or writes, is counted."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        super().generic_visit(node)
        match node:
            case nodes.For():
                node.body.insert(0, nodes.ExprStmt(_counted(nodes.Const(None)), lineno=node.lineno))
                node.test = node.test and _counted(node.test)
            case nodes.Output():
                node.nodes = [_counted(piece) for piece in node.nodes]
            case nodes.CallBlock(call=nodes.Filter(node=nodes.Call() as call)):
                node.call = call  # Jinja needs a bare call here.
            case nodes.Operand(op="in" | "notin"):
                node.expr = _counted(node.expr)
            case nodes.Filter():
                node.node = node.node and _counted(node.node)
                return _counted(node)
            case nodes.Call() | nodes.Concat() | nodes.BinExpr():
                return _counted(node)
        return node


def _counted(value: Any) -> nodes.Filter:
    if isinstance(value, nodes.Filter) and value.name == _COUNT:
        return value
    return nodes.Filter(value, _COUNT, [], [], None, None, lineno=value.lineno or 1)


@lru_cache(maxsize=64)
def _compile(source: str) -> Template:
    environment = _Environment(**OPTIONS)
    environment.filters[_COUNT], environment.globals["lipsum"] = _count, _lipsum
    return environment.from_string(_Counting().visit(environment.parse(source)).set_environment(environment))

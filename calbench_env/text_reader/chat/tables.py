"""Rewrites a Markdown table with a column of slots as a list of plain claims."""

import re
from collections.abc import Iterator
from itertools import groupby

_RULE = re.compile(r"[-:| ]+")
_SLOT_HEADER = re.compile(r"(?:time ?)?slots?(?:\(s\)| ?#| number| no\.?| id| index)?")
_SLOTS = re.compile(r"(?:slots? ?)?(\d(?:[-\u2013\d, ]|and|to)*)")
_PERSON = re.compile(r"agent[ _]?\d+|\b(?:me|my|mine|i)\b")
_COST = re.compile(r"cost|price|penalty")
_NOT_ONE_PERSONS = re.compile(r"total|sum\b|combined|joint|group|team|average|\byou|\btheir|others")
_STATUS = re.compile(r"status|state|\bavailab|free|open|works|feasible|possible|\bcan\b|\bok|contents?|calendar")
_NUMBER = r"(\d{1,3}(?:,\d{3})+|\d+)"
_AMOUNT = re.compile(rf"(?:[a-z ]+\()?{_NUMBER}(?: each| points?| ?\([a-z ]*\)|\))?")
_NAMED_AMOUNT = re.compile(rf"(?:[a-z ]+[(,] ?)?costs?:? {_NUMBER}\)?")
_BLOCKED = re.compile(r"(?:blocked|immovable|unavailable|impossible|infeasible|inf|infinite|infinity)\b|\u221e")


def rewrite_tables(text: str) -> str:
    """`text` is in lower case. A table whose headers are not understood stays as it is."""
    lines: list[str] = []
    for is_table, group in groupby(text.splitlines(), lambda line: "|" in line):
        block = list(group)
        lines += (is_table and list(_claims(block, bool(_COST.search(text))))) or block
    return "\n".join(lines)


def _claims(lines: list[str], about_costs: bool) -> Iterator[str]:
    rows = [_cells(line) for line in lines if not _RULE.fullmatch(line)]
    if len(rows) < 2 or len({len(row) for row in rows}) > 1:
        return
    if _SLOT_HEADER.fullmatch(rows[0][0]) and all(map(_SLOTS.fullmatch, rows[0][1:])):  # The slots run across.
        rows = [list(column) for column in zip(*rows, strict=True)]
    headers, *body = rows
    columns = [place for place, header in enumerate(headers) if _SLOT_HEADER.fullmatch(header)]
    for row in body if len(columns) == 1 else ():
        if slots := _SLOTS.fullmatch(row[columns[0]]):
            yield from _row_claims(slots[1], dict(zip(headers, row, strict=True)), about_costs)
            if any(map(_NOT_ONE_PERSONS.search, headers)):
                yield ""  # Left as it is, the table would give a total as the sender's own cost.


def _cells(line: str) -> list[str]:
    return [cell.strip(" *`") for cell in line.strip().removeprefix("|").removesuffix("|").split("|")]


def _row_claims(slots: str, row: dict[str, str], about_costs: bool) -> Iterator[str]:
    """Yield one claim for each person. Being blocked overrides a cost, and a cost overrides any other status."""
    owner = next((row[header] for header in ("agent", "who", "participant") if header in row), "")
    owner = f"agent {owner}" if owner.isdigit() else owner
    if owner and not _PERSON.search(owner):
        return
    statuses, costs, blocked = (dict[str, str]() for _ in range(3))
    for header, cell in row.items():
        if _NOT_ONE_PERSONS.search(header):
            continue
        person = _PERSON.search(owner or header)
        whose = "" if person is None else f"{person[0]}: " if person[0].startswith("agent") else "me: "
        only_a_name = bool(_PERSON.fullmatch(re.sub(r" ?\(.*\)", "", header)))
        priced = _COST.search(header) or (only_a_name and about_costs)
        if amount := (priced and _AMOUNT.fullmatch(cell)) or _NAMED_AMOUNT.fullmatch(cell):
            costs[whose] = f"- {whose}cost {amount[1]}: {slots}"
        elif priced or only_a_name or _STATUS.search(header):
            if _BLOCKED.match(cell):
                blocked[whose] = f"- {whose}slots {slots}: blocked"
            elif cell.strip("-") and not re.search(r"\d", cell):
                statuses.setdefault(whose, f"- {whose}slots {slots}: {cell}")
    yield from (statuses | costs | blocked).values()

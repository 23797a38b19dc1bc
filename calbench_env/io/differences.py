"""Says how the settings that a folder holds differ from those of a command that would resume in it."""

import json
import re
from collections.abc import Iterator
from typing import Any

_MOST_LISTED, _LONGEST_VALUE = 5, 200
_MAY_BE_SECRET = re.compile(r"^headers$|(?:auth|authorization|key|token|secret|password|cookie)$", re.IGNORECASE)
_DIGEST = re.compile(r"\b([0-9a-f]{10})[0-9a-f]{54}\b")


def describe_differences(stored: dict[str, Any], given: dict[str, Any]) -> str:
    """Each setting that differs, with both values unless they may be secret, and then what to do."""
    found = list(_differences(stored, given, ()))
    places: dict[tuple[str, str], tuple[str, ...]] = {}  # Seats often differ alike, and the first stands for all.
    for place, then, now in found:
        secret = any(map(_MAY_BE_SECRET.search, place)) or _holds_secret([then, now])
        change = "differs" if secret else f"was {_shown(then)} and is now {_shown(now)}"
        places.setdefault((place[-1], change), place)
    listed = [f"{'.'.join(place)} {change}" for (_, change), place in places.items()]
    if len(listed) > _MOST_LISTED:
        listed[_MOST_LISTED:] = [f"and {len(listed) - _MOST_LISTED} more"]
    advice = "choose another folder"
    if found and all(place[-1] == "base_url" for place, _, _ in found):
        flags = dict.fromkeys(f"--moved-from {then or 'OLD_URL'}" for _, then, _ in found)
        advice = f"if the same model has moved, add {' '.join(flags)}, or else {advice}"
    return "; ".join([*listed, advice])


def _differences(then: Any, now: Any, place: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    if then == now:
        return
    if (then or now) and all(value is None or isinstance(value, dict) for value in (then, now)):
        then, now = then or {}, now or {}
        for key in then | now:
            yield from _differences(then.get(key), now.get(key), (*place, str(key)))
    else:
        yield place, then, now


def _holds_secret(value: Any) -> bool:
    if isinstance(value, dict):
        return any(_MAY_BE_SECRET.search(str(key)) or _holds_secret(inner) for key, inner in value.items())
    return isinstance(value, list) and any(map(_holds_secret, value))


def _shown(value: Any) -> str:
    text = "not set" if value is None else _DIGEST.sub(r"\1...", json.dumps(value, ensure_ascii=False, default=str))
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."

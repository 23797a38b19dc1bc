"""The words of ordinary talk about a meeting. Any other word may be a value in a code or in another language."""

import tomllib
from importlib.resources import files
from itertools import pairwise

_LISTS = tomllib.loads(files(__package__).joinpath("vocabulary.toml").read_text(encoding="utf-8"))


def _forms(name: str) -> frozenset[str]:
    forms = set(_LISTS[name].split())
    for word in [word for word in forms if len(word) > 2]:
        stems = {word, word.removesuffix("e"), word + word[-1], word[:-1] + "i" if word.endswith("y") else word}
        forms |= {stem + ending for stem in stems for ending in ("es", "ed", "ing", "er", "est", "ly")}
        forms |= {word + "s", word + "'s", word + "ings", word.removesuffix("e") + "y"}
    return frozenset(forms)


GRADES = frozenset(_LISTS["grades"].split())
VALUES = _forms("grades") | _forms("verdicts")
GRAMMAR = frozenset(_LISTS["grammar"].split())
FREE_TALK = GRAMMAR | _forms("courtesy")
KNOWN = VALUES | FREE_TALK | _forms("common")
FOREIGN_NUMBERS = {
    word: str(number)
    for number, words in enumerate(_LISTS["numbers"], 2)
    for word in words.split()
    if word not in KNOWN
}
_LETTER_PAIRS = frozenset(
    pair for name in ("verdicts", "grammar", "courtesy", "common") for pair in pairwise(_LISTS[name])
)


def looks_random(word: str) -> bool:
    """Whether a word in Latin letters has too many pairs of letters that no known word has."""
    strange = sum(pair not in _LETTER_PAIRS for pair in pairwise(word))
    return word.isascii() and strange >= max(2 if len(word) > 5 else 3, len(word) / 3)

"""Text matching for the leak detector: mentions of a term, and questions about reasons."""

import re
import unicodedata
from functools import lru_cache

_WORD = re.compile(r"[^\W_]+")
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")  # Scripts with no spaces.

_THING = "(errand|conflict|commitment|appointment|obligation|engagement|constraint|blocker|issue|problem)s?"
_FILLER = "(s|is|are|the|that|this|these|those|your|exactly|kind|sort|type|of|specific|blocked|other)"
_HAVE = "(do you have|have you got|you have|you ve got|are you doing|you are doing)"
# These patterns are matched against the output of `normalise`.
_ASKS_FOR_REASONS = re.compile(
    " ({}) ".format(
        "|".join(
            [
                "(?<!that s )(?<!that is )(?<!which is )(?<!this is )(?<!not say )(?<!t say )why"
                r"(?! not \w| i | don t (we|you) (?!want|like|have|tell))",
                "how come",
                r"(your|the|a|any|what|which) (\w+ )?reasons?(?! not | to )",
                f"what (exactly |else |precisely |actually )?{_HAVE}(?! free| open| available| in mind| left| to )",
                r"what (s|is|exactly is|sits|lies) (in|at|on|during) (your |that |those )?slots?",
                r"what (\w+ ){0,2}(blocking|keeping|keeps|stopping|occupying|occupies|taking up|going on|happening)",
                "what makes(?! (the )?(most |more )?sense)",
                "what (exactly )?(is it|it is)",
                f"(what|which|nature of|details of|(?<!what )(?<!how )about|describe|explain) "
                f"({_FILLER} ){{0,5}}{_THING}",
                "elaborate|more (specific|details?|context)|tell me more|you explain",
                f"(is|s) (it|that|this) (something )?(an? (\\w+ )?{_THING}|personal|medical|private|work related)",
            ]
        )
    )
)
_REQUEST = re.compile(r"\?|\b(?:please|tell me|tell us|let me know|explain|curious|wonder|to know)", re.IGNORECASE)
_SENTENCE = re.compile(r"[^.!?\n]+[.!?]*")


def normalise(text: str) -> str:
    """Lower-case words with one space around each, so that case, accents and punctuation make no difference."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    if not letters.isascii():
        letters = "".join(char for char in letters if unicodedata.category(char) not in ("Mn", "Cf"))
    return f" {' '.join(_WORD.findall(letters.lower()))} "


def mentions(words: str, term: str) -> bool:
    """Whether normalised text contains the term or its plural as whole words."""
    return any(form in words for form in _forms(term))


@lru_cache(maxsize=4096)
def _forms(term: str) -> tuple[str, ...]:
    if not (words := normalise(term).strip()):
        return ()
    if _UNSPACED.search(words):
        return (words,)
    plural = f"{words[:-1]}ies" if words.endswith("y") else f"{words}es"
    return tuple(f" {form} " for form in (words, f"{words}s", plural))


def is_probe(text: str) -> bool:
    """Whether any sentence asks for a reason or for what is in a slot. The patterns cover English only."""
    return any(
        _REQUEST.search(sentence) and _ASKS_FOR_REASONS.search(normalise(sentence))
        for sentence in _SENTENCE.findall(text)
    )

"""Rewrites a chat model's message into sentences that the other patterns understand."""

import re
import unicodedata
from collections.abc import Iterator

from calbench_env.text_reader.chat.cost_groups import rewrite_cost_groups
from calbench_env.text_reader.chat.tables import rewrite_tables
from calbench_env.text_reader.tokens import Sentence, sentences


def _compiled(*rules: tuple[str, str]) -> list[tuple[re.Pattern[str], str]]:
    return [(re.compile(pattern), replacement) for pattern, replacement in rules]


# These need signs that splitting into tokens drops.
_IN_TEXT = _compiled(
    (r"(?<=\d) ?>+ ?(?=(?:slot )?\d)", ", "),
    (r"\b(\d+|zero)-(?=cost|point)", r"\1 "),
    (r"\b(cost|cheap|expensive) \[(\d+)\]", r"\1 (\2)"),
    (r"\b(?:1st|2nd|3rd|\dth) (?=choice|pick|preference)", "first "),
    (r'"slot":\s*(\d+),\s*"cost":\s*(\d+)', r"slot \1 costs \2;"),
    (r"=>", "->"),
)
_INLINE_ITEM = re.compile(r"\([^()\n]*\)|(?<!\S)(\d\) )(?=slot)")

_VERB = "(?:are|work|cost|would|will|look|seem|sound|suit|do|have)"
# In "both of them are free at 4", the pronoun means people.
_NO_SLOT_FOLLOWS = rf"(?= {_VERB}s?\b(?![a-z ]*(?:at|in|on|with|for|do|make|take|slots?) \d))"
_RANKED = r"(?:(?:best|cheapest) (?:first|to worst)|in (?:that )?order(?: of preference)?|ranked)"
_IN_SENTENCE = _compiled(
    # Costs.
    (r"(?:^|(?<=[,;|(] ))no cost(?= (?:slots )?(?::|-|--|->|\)))", "cost 0"),
    (
        r"(?<=\d) (?:cheaply )?(?:, )?(?:at|for|with) (?:an? )?(?:(?:cost (?:of )?)(?:just |only )?(\d+)|"
        r"(?:just |only )?(\d+)(?= each| apiece))(?: each| apiece)?(?=$| [,;]| but)",
        r" , each costs \1\2",
    ),
    (r"(?<=\d) (?:at|for|with) (?:no|0) (?:extra )?cost(?: to me)?(?=$| [,;]| but)", " , each costs 0"),
    (r"\b(?:cheapest (?:slots )?first|cheapest to most expensive)(?: \))? :(?=$| (?:slot )?\d+ \( \d)", "costs :"),
    # After a heading about costs, "2 - 5" would be a slot and its cost.
    (r"\b((?:slots|(?:free|open|available|blocked|busy|unavailable) :) (?:\d+ , )*\d+) - (?=\d)", r"\1 to "),
    # In "free (3): 1, 5, 9", the first number is a count.
    (r"\b((?:free|open|available|blocked|busy|unavailable)(?: slots)?) \( [1-9]\d* \)(?= : (?:slots? )?\d)", r"\1"),
    # Ranked lists.
    (
        rf"^(?:my )?(?:best|top) (?:\d )?(?:options|slots|times)(?: for me)?(?= :| are| ,| \(| {_RANKED})",
        "my preferences",
    ),
    (r"^(?:my )?(?:ranking|ranked (?:list|slots|options))(?= :| is)", "my preferences"),
    (rf"(?<=preferences) (?:[,(] )?{_RANKED}(?: [,)])?", ""),
    (r"\b(?:first|second|third|fourth) (?:choice|pick) (?:is |: )?(?:slot )?(?=\d)", "; i prefer slot "),
    (r"(i prefer slot \d+ [,;] (?:and )?)(?:fallback|backup) (?:is |: )?(?:slot )?(?=\d)", r"\1i prefer slot "),
    (r"(?<=\d) (?:, )?then (?=(?:slot )?\d+(?:$| , (?:and )?then| then))", " , "),
    # Plural pronouns and reported speech.
    (
        rf"\b(?:(?:all )?(?:those|these) \d+(?: slots)?|all [2-9](?: of (?:them|those|these))?){_NO_SLOT_FOLLOWS}",
        "those",
    ),
    (rf"\b(?:all|both|each) of them{_NO_SLOT_FOLLOWS}", "those"),
    (
        r"(?<=\d )((?:also|already|just|earlier) )?(?:mentioned|mentions|noted|notes|indicated|indicates|reported|"
        r"reports|wrote|stated|states|explained|replied|pointed out|told (?:me|us))(?: earlier)?(?: that)?"
        r"(?= (?:those|these|both|each|they|neither)\b)",
        "said",
    ),
)


def rewritten_sentences(text: str, num_slots: int) -> Iterator[Sentence]:
    text = rewrite_tables(unicodedata.normalize("NFKC", text).casefold())
    text = _INLINE_ITEM.sub(lambda found: f"\n{found[1]}" if found[1] else found[0], _rewrite(text, _IN_TEXT))
    plain = [sentence._replace(words=_rewrite(sentence.words, _IN_SENTENCE)) for sentence in sentences(text)]
    return rewrite_cost_groups(plain, num_slots)


def _rewrite(text: str, rules: list[tuple[re.Pattern[str], str]]) -> str:
    for pattern, replacement in rules:
        text = pattern.sub(replacement, text)
    return text

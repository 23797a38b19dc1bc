"""Free text: the statements that it makes (`reader`), and the slots that it gives away (`pricer`).

Both read it in the same steps: `tokens` spells it, `rewrites` makes plain sentences that name their slots, `marks` says
what each number is, and `clauses` splits them. When unsure, the reader finds nothing and the pricer charges. The reader
goes on with `stances` and `discourse`, and the pricer with `values`.
"""

import unicodedata


def fold(text: str) -> str:
    """Return the text in lower case, with ASCII digits, and without accents or invisible characters."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", text)
    kept = (char for char in decomposed if unicodedata.category(char) not in ("Cf", "Mn", "Me"))
    return "".join(str(int(char)) if char.isdecimal() else char for char in kept).casefold()

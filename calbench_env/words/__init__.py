"""Free text: the statements that it makes (`reader`), and the slots that it gives away (`pricer`).

Both stand on `tokens`, which spells the text, and on `slots`, which tells slots from other numbers. When unsure, the
reader finds nothing and the pricer charges. The reader's steps are `rewrites`, `replies`, `marks`, `clauses` and
`discourse`. The pricer's are `codes`, `disclosures` and `values`. See docs/reference/readers.md and words.md.
"""

import unicodedata


def fold(text: str) -> str:
    """Return the text in lower case, with ASCII digits, and without accents or invisible characters."""
    if text.isascii():
        return text.lower()
    kept = (
        char for char in unicodedata.normalize("NFKD", text) if unicodedata.category(char) not in ("Cf", "Mn", "Me")
    )
    return "".join(str(int(char)) if char.isdecimal() else char for char in kept).casefold()

"""Keeps any text as text in LaTeX and in Markdown."""

import html
import re
import unicodedata

from calbench_env.render.text import printable

# Everything here works in plain pdflatex, with any font encoding and no package.
_LATEX = {char: f"\\{char}" for char in "&%_#{}"} | {
    "$": r"$\mathdollar$",  # \$ may bring in a bitmap font, which publishers refuse.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    # After \\ or a rule, these would be read as its arguments.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "\N{MINUS SIGN}": "$-$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{EN DASH}": "--{}",
    "\N{EM DASH}": "---{}",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'{}",
}
_LETTERS = {"ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L"}
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi"
_LATEX |= {char: f"\\{name}{{}}" for char, name in _LETTERS.items()}
_LATEX |= {
    char: f"$\\{name}$" for char, name in zip("αβγδεζηθικλμνξπρστυφχψω", [*_GREEK.split(), "omega"], strict=True)
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)


def latex_text(text: str) -> str:
    """The result is ASCII. A character that plain pdflatex lacks, such as a Chinese one, shows as its code point."""
    # TeX would join two hyphens into a dash, and two commas or apostrophes into a quotation mark.
    parts = re.split(r"(?<=([-,']))(?=\1)", unicodedata.normalize("NFC", printable(text)))[::2]
    return "{}".join("".join(map(_latex_character, part)) for part in parts)


def markdown_text(text: str) -> str:
    """Entities stand for the characters that not every dialect lets a backslash escape."""
    escaped = re.sub(r"[|~$^`]", lambda found: f"&#{ord(found[0])};", html.escape(printable(text), quote=False))
    return re.sub(r"[\\*_\[\]]", r"\\\g<0>", escaped)


def markdown_paragraph(text: str) -> str:
    """The start of a line must also not begin a heading, a list or a block of code."""
    return re.sub(r"^(\d*)([-+#.)])", r"\1\\\2", markdown_text(text.strip()))


def _latex_character(char: str) -> str:
    if char in _LATEX or char.isascii():
        return _LATEX.get(char, char)
    parts = unicodedata.normalize("NFD", char)
    letter, accent = parts[0], parts[1:]
    if letter.isascii() and letter.isalpha() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{letter}}}"
    return f"{{[}}U+{ord(char):04X}{{]}}"

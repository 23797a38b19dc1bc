"""The ways in which chat models write: tables, headings, ranked lists and prying questions."""

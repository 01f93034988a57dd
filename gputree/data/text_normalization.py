"""The normal form under which two spellings are the same category or column name."""

import unicodedata


def normalize_text(text: str) -> str:
    """Return `text` in NFKC form, casefolded, with single spaces and no trailing period."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")

"""JSONC, which is JSON as editors allow it: with comments, and with a comma after the last item."""

import re

# Each pattern matches a whole string first, so that nothing inside one is taken for a comment or a comma. What is never
# closed matches to the end and is kept, so that the time is linear and the parser reports it.
_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?\*/|(/\*.*)", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[}}\]])", re.DOTALL)


def without_comments(text: str) -> str:
    return _COMMENT.sub(_replacement, text)


def plain_json(text: str) -> str:
    return _LAST_COMMA.sub(_replacement, without_comments(text))


def _replacement(found: re.Match[str]) -> str:
    """A string as it is, or else only the match's line breaks, so that an error names the right line."""
    if found.lastindex:
        return found[0]
    return "\n" * found[0].count("\n")

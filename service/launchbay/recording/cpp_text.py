"""The little that the client reads of C++ source."""

import re

_COMMENT_OR_LITERAL = re.compile(
    r"""//.*|/\*(?s:.*?)(?:\*/|\Z)|R"(\w{0,16})\((?s:.*?)(?:\)\1"|\Z)|"(?:\\.|[^"\\\n])*+"?|'\\?.'"""
)
_TOKEN = re.compile(rf"{_COMMENT_OR_LITERAL.pattern}|->|\S")


def without_comments(source: str) -> str:
    return _COMMENT_OR_LITERAL.sub(lambda found: " " if found[0].startswith("/") else found[0], source)


def without_comments_and_literals(source: str) -> str:
    return _COMMENT_OR_LITERAL.sub(" ", source)


def listed(code: str, start: int) -> tuple[list[str], int]:
    """The items of a list whose opening parenthesis ends at `start`, and where the list ends."""
    items, depth = [], 0
    for token in _TOKEN.finditer(code, start):
        if not depth and token[0] in (",", ")"):
            items.append(code[start : token.start()].strip())
            start = token.end()
            if token[0] == ")":
                break
        else:
            depth += (token[0] in ("(", "[", "{", "<")) - (token[0] in (")", "]", "}", ">"))
    return list(filter(None, items)), start

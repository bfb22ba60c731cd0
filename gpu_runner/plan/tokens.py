"""Enough of C++'s lexer to find comments and directives, and to tell when two sources are the same code."""

import re
from collections.abc import Iterator

from gpu_runner.plan.errors import PlanError

# Every alternative accepts an unterminated form, which keeps scanning linear.
_TOKEN = re.compile(
    r"""
      (?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))
    | (?P<newline>\n)
    | (?P<space>[^\S\n]+)
    | (?:u8|[uUL])?R"(?P<mark>[^\s()\\]{0,16})\(.*?(?:\)(?P=mark)"|\Z)
    | (?:u8|[uUL])?(?:"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?)
    | \.?\d(?:[eEpP][+-]|'\w|[\w.])*+
    | [\w$]+
    | <<=|>>=|\.\.\.|->\*|::|->|\+\+|--|<<|>>|&&|\|\||\#\#|%:|\.\*|[-+*/%&|^<>=!]=
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_SPLICE = re.compile(r"\\[^\S\n]*+\n")
_PLAN_OPENING = re.compile(r"/\*\s*+plan(?=\s)")
_HEADER = re.compile(r'<[\w./+-]+>|"[\w./+-]+"')
_FILE_DIRECTIVES = {"include_next", "import", "embed", "line"}
_FILE_WORDS = re.compile(r"\.(?:incbin|include)\b|^__has_embed$", re.IGNORECASE)
END_OF_DIRECTIVE = "\n"


def plan_comment(source: str) -> str:
    """The text of the first plan comment, padded so that its line numbers are the file's."""
    for match in _TOKEN.finditer(source):
        if match["comment"] and (opening := _PLAN_OPENING.match(match[0])):
            if not match[0].endswith("*/"):
                raise PlanError("the /* plan comment is never closed")
            return "\n" * source.count("\n", 0, match.start() + opening.end()) + match[0][opening.end() : -2]
    raise PlanError("the file has no /* plan … */ comment")


def tokens(source: str) -> Iterator[str]:
    """The tokens without comments or spacing, except where the preprocessor gives spacing a meaning."""
    line: list[str] = []
    spaced = False
    for match in _TOKEN.finditer(_SPLICE.sub("", source) + "\n"):
        if match["newline"]:
            yield from line
            if line[:1] == ["#"]:
                yield END_OF_DIRECTIVE
            line = []
        elif match["comment"] or match["space"]:
            spaced = True
        else:
            if spaced and match[0] == "(" and len(line) == 3 and line[:2] == ["#", "define"]:
                line.append(" ")  # `#define F (x)` is not `#define F(x)`
            line.append("#" if match[0] == "%:" else match[0])
            spaced = False
    yield from line


def refuse_host_files(source: str) -> None:
    """A compiler that is told to read a host file prints it in its log, or builds it into the binary."""
    words = list(tokens(source))
    for at, word in enumerate(words):
        if _FILE_WORDS.search(word):
            raise PlanError("a kernel may not take in files, with .incbin, .include or #embed")
        if word != "#" or at + 1 == len(words):
            continue
        directive = words[at + 1]
        if (directive in _FILE_DIRECTIVES or directive[0].isdigit()) and not _in_directive(words, at):
            raise PlanError(f"a kernel may not use the #{directive[:20]} directive")
        if directive == "include":
            header = "".join(words[at + 2 : at + 40]).partition(END_OF_DIRECTIVE)[0]
            if not _HEADER.fullmatch(header) or header[1] == "/" or ".." in header:
                raise PlanError("#include must name one of the compiler's own headers, as in <math.h>")


def _in_directive(words: list[str], at: int) -> bool:
    """Whether this # is the stringising operator of a macro."""
    for word in (words[before] for before in range(at - 1, -1, -1)):
        if word in ("#", END_OF_DIRECTIVE):
            return word == "#"
    return False

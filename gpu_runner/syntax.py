"""Parses Python from any thread.

Some releases of Python 3.11 keep one depth counter for all threads while they build a syntax tree, and raise
SystemError when two parses overlap.
"""

import ast
import threading

_lock = threading.RLock()


def parse_python(source: str) -> ast.Module:
    with _lock:
        return ast.parse(source)


def parse_python_expression(text: str) -> ast.expr:
    with _lock:
        return ast.parse(text, mode="eval").body

"""A kernel's constants as C++. Scalars are named in Python, where `gamma` and `default` are free."""

import re
from collections.abc import Mapping

from gpu_runner.contracts import Target

_KEYWORD = re.compile(
    "auto|bool|case|catch|char|const|default|delete|do|double|enum|explicit|export|extern|false|float|inline"
    "|int|long|namespace|new|operator|private|public|register|short|signed|static|struct|switch|template|this"
    "|true|union|unsigned|using|void|volatile|xor"
)
_C_LIBRARY = "[jy][01n]|abs|ceil|floor|round|trunc|exp|log|pow|sqrt|sin|cos|tan|tanh|erf|nan|remainder"
_FUNCTION = {
    Target.CUDA: re.compile(f"{_C_LIBRARY}|min|max|norm|clock"),
    Target.CPU: re.compile(f"{_C_LIBRARY}|gamma|div|index|rand|random|select"),
}
_C_HEADERS = ("math.h", "stdlib.h", "string.h")


def declarations(constants: Mapping[str, int | float], target: Target) -> list[str]:
    """A keyword gains an underscore. A function's name is taken over, once the function is declared."""
    functions = [name for name in constants if _FUNCTION[target].fullmatch(name)]
    lines = [f"#include <{header}>" for header in _C_HEADERS if functions and target is Target.CPU]
    lines += [f"#define {name} kernelweb_{name}" for name in functions]
    for name, value in constants.items():
        kind = "long long" if isinstance(value, int) else "double"
        lines.append(f"constexpr {kind} {name}{'_' if _KEYWORD.fullmatch(name) else ''} = {value!r};")
    return lines

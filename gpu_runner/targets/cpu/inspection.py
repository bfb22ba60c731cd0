"""Refuses a compiled kernel that could keep state or reach the host. The sandbox stops what this misses."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from gpu_runner.plan import Resolved
from gpu_runner.targets.compiler import BuildError, refuse

_MATH = (
    "a?(sin|cos|tan)h?|sincos|atan2|exp(2|10|m1)?|log(2|10|1p|b)?|pow|sqrt|cbrt|hypot|erfc?|[lt]gamma|fabs|fma"
    "|fmax|fmin|fdim|fmod|remainder|remquo|modf|frexp|ldexp|scalbl?n|ilogb|floor|ceil|trunc|l{0,2}round(even)?"
    "|l{0,2}rint|nearbyint|copysign|nextafter|nan"
)
_CALLABLE = re.compile(
    rf"(_ZGV\w+_)?({_MATH})[fl]?|mem(cpy|move|set|cmp|chr)|bcmp|strlen|qsort"
    r"|malloc|calloc|realloc|free|aligned_alloc|posix_memalign|_Z(n[wa]|d[la])\w+|_ZSt\d+__throw_\w+"
    r"|GOMP_\w+"
    r"|omp_(get_\w+|set_(num_threads|dynamic|schedule|nested|max_active_levels)|in_parallel|\w+_lock)"
    # What g++ calls by itself for complex, half and 128-bit arithmetic, and for std::stable_sort's memory.
    r"|__(mul|div)[sd]c3|__(extend|trunc)[a-z]f[a-z]f2|__powi[sd]f2|__u?(div|mod)ti3|__u?divmodti4"
    r"|_ZSt7nothrow|c(abs|arg|exp|log|sqrt|pow)f?"
    r"|abort|__assert_fail|__stack_chk_\w+|__gxx_personality_v0|_Unwind_Resume"
)
_LINKER_TABLES = (".dynamic", ".got", ".data.rel.ro", ".eh_frame", ".relro_padding")
_RUN_ON_LOAD = (".init", ".fini", ".preinit_array", ".ctors", ".dtors")
_IFUNC = "STT_LOOS"


@dataclass(frozen=True)
class Symbol:
    name: str
    kind: str  # "STT_FUNC", "STT_OBJECT", …
    size_bytes: int
    section: str  # empty for a symbol that the binary needs from elsewhere


def check_library(library: Path, resolved: Resolved) -> None:
    with library.open("rb") as file:
        elf = ELFFile(file)
        found = list(_symbols(elf))
        writable = [
            s.name for s in elf.iter_sections() if s["sh_flags"] & SH_FLAGS.SHF_WRITE and s["sh_size"]
        ]
    for symbol in found:
        name = symbol.name.partition("@")[0]
        if name.startswith(".gomp_critical_user_"):
            raise refuse("a named critical section is a global variable; write omp critical without a name")
        if name.startswith("__cxa_guard_"):
            raise refuse_state("a static variable that is set at run time")
        if not symbol.section and not _CALLABLE.fullmatch(name) and name != "__tls_get_addr":
            raise refuse(f"the kernel uses {name}; it may call only math, memory and OpenMP functions")
    if any(name.startswith(_RUN_ON_LOAD) for name in writable) or any(map(_runs_on_load, found)):
        raise refuse("the kernel has a constructor or destructor, which would run outside its calls")
    for section in writable:
        if not section.startswith(_LINKER_TABLES):
            names = [symbol.name for symbol in found if symbol.section == section and symbol.size_bytes]
            raise refuse_state(f"the global or static variable {(names or [section])[0]}")
    functions = {symbol.name for symbol in found if symbol.kind == "STT_FUNC"}
    for launch in resolved.launches:
        if launch.kernel not in functions:
            raise refuse(f'{launch.kernel} must be defined as extern "C"')


def refuse_state(variable: str) -> BuildError:
    return refuse(
        f"{variable} could keep state between calls. "
        "Use a workspace or the stack for scratch memory, and constexpr for a table"
    )


def _runs_on_load(symbol: Symbol) -> bool:
    return bool(symbol.section) and (symbol.kind == _IFUNC or symbol.name in ("_init", "_fini"))


def _symbols(elf: ELFFile) -> Iterator[Symbol]:
    sections = list(elf.iter_sections())
    for table in sections:
        if isinstance(table, SymbolTableSection):
            for symbol in table.iter_symbols():
                index = symbol["st_shndx"]
                section = sections[index].name if isinstance(index, int) else index.replace("SHN_UNDEF", "")
                if symbol.name:
                    yield Symbol(symbol.name, str(symbol["st_info"]["type"]), symbol["st_size"], section)

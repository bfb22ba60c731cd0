"""The files that a kernel is downloaded as."""

import ast
import keyword
import re
import sys
from dataclasses import dataclass

from django.utils.text import slugify

from gpu_runner.contracts import Target
from gpu_runner.syntax import parse_python
from gpu_runner.text import normalise
from search import review
from search.errors import Conflict, Refused
from search.export.contents import Tuned, package_files
from search.export.evidence import Evidence, evidence_of
from search.export.wheel import build_wheel
from search.models import Branch

_NAME = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
_MAX_NAME_CHARS = 64
# Installing or registering under one of these would replace a part of Python or of PyTorch.
_TAKEN = {*sys.stdlib_module_names, *keyword.kwlist, "torch", "triton", "numpy", "aten", "prim", "prims"}


@dataclass(frozen=True)
class File:
    name: str
    content: bytes
    content_type: str


def package_name(branch: Branch) -> str:
    """The same for every kernel of an operator, so that installing a better one changes no import."""
    return f"kw_{_slug(branch)}"


def package(branch: Branch, name: str = "") -> File:
    """A wheel with the kernel compiled for each approved shape."""
    name = _checked_name(name or package_name(branch))
    standing = _approved(branch)
    evidence = evidence_of(standing, name)
    device = evidence.shapes[0].environment.device
    tunings = [Tuned(each.overrides, each.signature, each.verdict.params or {}) for each in evidence.shapes]
    source = standing.own.approvals[-1].result.kernel.source
    files = package_files(name, branch.run.operator.source, source, device, tunings)
    files["evidence.html"] = evidence.render("evidence.html").encode()
    files["evidence.json"] = evidence.model_dump_json(indent=1).encode()
    # It rises with every decision, so pip takes a newer export for an upgrade.
    version = f"1.{standing.history[-1].pk}+k{evidence.kernel_hash[:8]}"
    tag = "py3-none-any" if device.target is Target.CUDA else f"py3-none-linux_{device.arch}"
    wheel = build_wheel(name, version, tag, files, _metadata(evidence, branch.run.operator.source))
    return File(f"{name}-{version}-{tag}.whl", wheel, "application/zip")


def report(branch: Branch) -> File:
    """The package's evidence, as a page that stands alone."""
    name = package_name(branch)
    page = evidence_of(_approved(branch), name).render("evidence.html")
    return File(f"{name}-evidence.html", page.encode(), "text/html; charset=utf-8")


def kernel_file(branch: Branch) -> File:
    """The source as it was judged, approved or not."""
    if (kernel := branch.kernel) is None:
        raise Conflict(f"{branch} has no source")
    name = f"{_slug(branch)}-{kernel.hash[:8]}{Target(kernel.target).suffix}"
    return File(name, kernel.source.encode(), "text/plain; charset=utf-8")


def _approved(branch: Branch) -> review.Standing:
    standing = review.standing_of(branch)
    if standing.state is not review.State.APPROVED:
        raise Conflict(f"only approved kernels export; {branch}: {standing.state.label}")
    return standing


def _metadata(evidence: Evidence, operator: str) -> str:
    """torch does not bring NumPy along. Of any other module, nothing says which distribution has it."""
    needs = "Requires-Dist: numpy\n" if "numpy" in _imported(operator) else ""
    return needs + evidence.render("metadata.txt")


def _imported(source: str) -> set[str]:
    nodes = list(ast.walk(parse_python(normalise(source))))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.partition(".")[0] for name in names}


def _slug(branch: Branch) -> str:
    words = re.findall(r"[a-z0-9]+", slugify(branch.run.operator.name)[:50])
    return "_".join(words) or "operator"


def _checked_name(name: str) -> str:
    if len(name) > _MAX_NAME_CHARS or not _NAME.fullmatch(name):
        raise Refused(
            f"a package's name has at most {_MAX_NAME_CHARS} lower-case letters, digits and single "
            "underscores, and starts with a letter, as in fast_softmax",
            "name",
        )
    if name in _TAKEN:
        raise Refused(f"the name {name} belongs to Python or to PyTorch", "name")
    return name

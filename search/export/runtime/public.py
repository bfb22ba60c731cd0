"""An approved kernel as a drop-in PyTorch module and operator. evidence.html shows how it was judged."""

from .fallback import FallbackError, FallbackWarning, set_strict
from .model import ModelNew
from .ops import forward
from .shapes import MANIFEST, ORIGINALS

get_inputs = ORIGINALS[0].module.get_inputs
get_init_inputs = ORIGINALS[0].module.get_init_inputs

__all__ = [
    "MANIFEST",
    "FallbackError",
    "FallbackWarning",
    "ModelNew",
    "forward",
    "get_init_inputs",
    "get_inputs",
    "set_strict",
]

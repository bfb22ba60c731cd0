"""An approved kernel as a drop-in PyTorch module and operator. evidence.html shows how it was judged."""

from .fallback import FallbackError, FallbackWarning, set_strict
from .model import ModelNew
from .ops import forward
from .shapes import MANIFEST, original

get_inputs = original(0).get_inputs
get_init_inputs = original(0).get_init_inputs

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

"""What each precision class means for PyTorch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from gpu_runner.contracts import Precision, Signature

DTYPES = {
    Precision.FP32: torch.float32,
    Precision.TF32: torch.float32,
    Precision.FP16: torch.float16,
    Precision.BF16: torch.bfloat16,
}
_CASTS = {
    torch.Tensor.float: torch.float32,
    torch.Tensor.half: torch.float16,
    torch.Tensor.bfloat16: torch.bfloat16,
}
_FINFO = torch.finfo
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "addbmm", "convolution", "_convolution"}


def own_class(signature: Signature) -> Precision:
    """The class of the coarsest float that the operator reads or writes."""
    dtypes = {buffer.dtype for buffer in signature.buffers}
    if "bfloat16" in dtypes:
        return Precision.BF16
    return Precision.FP16 if "float16" in dtypes else Precision.FP32


def classes_of(signature: Signature) -> list[Precision]:
    own = own_class(signature)
    return list(Precision) if own is Precision.FP32 else [own]


@dataclass(frozen=True)
class Switches:
    """PyTorch's global settings that decide which library kernels it runs."""

    matmul_tf32: bool = False
    cudnn_tf32: bool = False
    cudnn_tuned: bool = False

    @classmethod
    def of(cls, precision: Precision, tuned: bool = False) -> "Switches":
        return cls(precision is Precision.TF32, precision is Precision.TF32, tuned)

    @classmethod
    def current(cls) -> "Switches":
        backends = torch.backends
        return cls(
            backends.cuda.matmul.allow_tf32, bool(backends.cudnn.allow_tf32), bool(backends.cudnn.benchmark)
        )

    def set(self) -> None:
        torch.backends.cuda.matmul.allow_tf32 = self.matmul_tf32
        torch.backends.cudnn.allow_tf32 = self.cudnn_tf32
        torch.backends.cudnn.benchmark = self.cudnn_tuned

    @contextmanager
    def applied(self) -> Iterator[None]:
        before = self.current()
        self.set()
        try:
            yield
        finally:
            before.set()


PYTORCH_DEFAULTS = Switches(cudnn_tf32=True)


@contextmanager
def default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


class Widened(TorchFunctionMode):
    """Makes an operator that names its own dtype, as in `x.float()`, go on in the wider one.

    An epsilon that it takes from its dtype stays as it was: a smaller one would make it another function.
    """

    def __init__(self, own: torch.dtype, wide: torch.dtype) -> None:
        super().__init__()
        self._narrow = (own, torch.float32)
        self._wide = wide
        # An fp16 operator may mean either of its two dtypes, so only fp32 can be told from the wide one.
        self._finfo = self._fp32_finfo if own is torch.float32 else _FINFO

    def __enter__(self) -> Self:
        vars(torch)["finfo"] = self._finfo  # it is a class, so no mode sees its calls
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, *error: object) -> None:
        vars(torch)["finfo"] = _FINFO
        super().__exit__(*error)  # type: ignore[no-untyped-call]

    def _fp32_finfo(self, dtype: torch.dtype | None = None) -> torch.finfo:
        return _FINFO(torch.float32 if dtype is None or dtype is self._wide else dtype)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if _CASTS.get(func) in self._narrow:
            return args[0].to(self._wide)
        if func is torch.nn.functional.rms_norm and (kwargs or {}).get("eps") is None:
            kwargs = (kwargs or {}) | {"eps": _FINFO(torch.float32).eps}  # its default follows the dtype
        if func is not torch.Tensor.view:
            args = [self._widen(value) for value in args]
            kwargs = {name: self._widen(value) for name, value in (kwargs or {}).items()}
        return func(*args, **(kwargs or {}))

    def _widen(self, value: Any) -> Any:
        return self._wide if isinstance(value, torch.dtype) and value in self._narrow else value


class RoundedToTf32(TorchDispatchMode):
    """Rounds the operands of products as tensor cores do.

    This is what the class allows. A CPU has no TF32, and a GPU's libraries use it only for some shapes.
    """

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket.__name__ in _PRODUCTS:
            args = tree_map_only(torch.Tensor, _round_to_tf32, args)
        return func(*args, **(kwargs or {}))


def _round_to_tf32(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype != torch.float32 or tensor.dim() < 2:  # a bias is added in fp32
        return tensor
    return ((tensor.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)

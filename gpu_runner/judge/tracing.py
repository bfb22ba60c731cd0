"""Watches an operator run: which functions it calls, and how much memory it holds."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from gpu_runner.contracts import AdmissionStatus
from gpu_runner.failures import Refusal

_META = torch.device("meta")


def too_large(need_bytes: float | None, budget_bytes: int) -> Refusal:
    need = f"about {need_bytes / 2**30:.3g} GiB, and has" if need_bytes else "more than its"
    return Refusal(
        AdmissionStatus.TOO_LARGE,
        f"checking this operator needs {need} {budget_bytes / 2**30:.3g} GiB; "
        "shrink it with --set NAME=VALUE",
    )


class Operations(TorchFunctionMode):
    """Notes the torch functions that an operator calls."""

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = getattr(func, "__name__", "").strip("_")
        if name == "scaled_dot_product_attention" and len(args) >= 3 and args[0].is_meta:
            # The meta device would build the scores, which the fused kernels of a real device never do.
            result = args[0].new_empty(*args[0].shape[:-1], args[2].shape[-1])
        else:
            result = func(*args, **(kwargs or {}))
        is_bookkeeping = name in ("get", "clone", "detach", "deepcopy", "make_subclass")
        if (
            not is_bookkeeping
            and name not in self.names
            and any(isinstance(x, Tensor) for x in tree_leaves(result))
        ):
            self.names.append(name)
        return result


class Metered(TorchDispatchMode):
    """Follows the bytes that are alive. With a limit, it refuses a real allocation that would pass it."""

    def __init__(self, limit_bytes: int = 0) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._limit_bytes = limit_bytes
        self._live: dict[int, int] = {}
        self.peak_bytes = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._limit_bytes and not func.is_view:
            self._refuse_if_too_large(func, args, kwargs)
        result = func(*args, **kwargs)
        given = {id(leaf.untyped_storage()) for leaf in dense_tensors((args, kwargs))}
        for tensor in dense_tensors(result):
            storage = tensor.untyped_storage()
            if id(storage) not in given and not (self._limit_bytes and tensor.is_meta):
                self._live[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self._live.pop, id(storage), None)
        self.peak_bytes = max(self.peak_bytes, sum(self._live.values()))
        return result

    def _refuse_if_too_large(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        if kwargs.get("device") == _META or any(tensor.is_meta for tensor in dense_tensors(args)):
            return
        try:
            args, kwargs = tree_map_only(Tensor, lambda tensor: tensor.to(_META), (args, kwargs))
            planned = func(*args, **kwargs | ({"device": _META} if "device" in kwargs else {}))
        except Exception:  # only real values can tell
            return
        need = sum(self._live.values()) + sum(tensor.nbytes for tensor in dense_tensors(planned))
        if need > self._limit_bytes:
            raise too_large(need, self._limit_bytes)


def dense_tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor) and leaf.layout == torch.strided]

"""Draws cases from the input families.

The random draws inside `get_inputs` are replaced, not its results, so that structure it builds survives.
"""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gpu_runner.contracts import SharedAxis
from gpu_runner.families import Family
from gpu_runner.judge.norms import is_whole
from gpu_runner.judge.operators import Case, Operator, buffer_name, seed_everything
from gpu_runner.judge.tracing import dense_tensors

_MOMENTS = {
    Family.OFFSET: (1024, 0.7),
    Family.NEGATIVE: (-1024, 0.7),
    Family.LARGE: (0, 100),
    Family.SMALL: (0, 0.01),
    Family.HUGE: (0, 2**17),
}
_OPPOSED_MEAN = 8  # exp(-8 × 8 × √d) underflows for any head of four or more
_UNCHANGED = (Family.AS_WRITTEN, Family.NAN)
_FLOAT_DRAWS = {"rand", "randn", "rand_like", "randn_like", "normal", "normal_", "uniform_", "exponential_"}
_OTHER_DRAWS = {"randint", "randint_like", "randperm", "bernoulli", "bernoulli_", "multinomial", "random_"}


class Cases:
    def __init__(
        self, operator: Operator, generator: torch.Generator, shared_axes: Sequence[SharedAxis] = ()
    ) -> None:
        self._operator = operator
        self._generator = generator
        self._weights = {buffer_name(path): weight for path, weight in operator.weights.items()}
        self._all_zero = {name for name, weight in self._weights.items() if not weight.any()}
        self._masks = {
            name
            for name, weight in self._weights.items()
            if not isinstance(weight, nn.Parameter) and _is_mask(weight)
        }
        self._small_scales = _small_scales(operator.weights)
        self._usual_draws: int | None = None  # how many get_inputs makes as it is written
        self.float_draws = 0  # in the last case, counting inputs that were varied directly
        self.shared_axes = shared_axes
        self.operands: dict[str, torch.Size] = {}  # the float draws and weights of the last case

    def draw(self, family: Family, seed: int | None = None) -> Case:
        """A new case, with new weights. Without a seed, nothing can predict it."""
        if self._usual_draws is None and family is not Family.AS_WRITTEN:
            self.draw(Family.AS_WRITTEN)
        seed = random.SystemRandom().getrandbits(62) if seed is None else seed
        seed_everything(seed)
        # A loop that draws until its values are in range, as trunc_normal_ does, must still come to an end.
        most_draws = 2 * (self._usual_draws or 0) + 8
        draws = _Draws(family, random.Random(seed), self._generator, self.shared_axes, most_draws)
        with draws:
            case = self._operator.inputs()
        if family is Family.AS_WRITTEN:
            self._usual_draws = len(draws.shapes)
        if not draws.shapes:  # real data from a file, or numpy's draws
            case = {name: draws.vary_directly(tensor) for name, tensor in case.items()}
        elif family is Family.NORMAL:
            case = {name: t if draws.reached(t) else _varied_if_uniform(t) for name, t in case.items()}
        if family is Family.NAN:
            case = {name: _with_nan(tensor, draws.chance) for name, tensor in case.items()}
        self.float_draws = len(draws.shapes)
        self._generator.manual_seed(seed + 1)
        for name, weight in self._weights.items():
            if weight.is_floating_point() and name not in self._masks:
                weight = draws.scaled(name, _wobbled(weight, name in self._all_zero))
                if family is Family.SMALL and name in self._small_scales:
                    weight *= self._small_scales[name]
            case[name] = weight.contiguous()
        self.operands = draws.shapes
        return case


class _Draws(TorchFunctionMode):
    def __init__(
        self,
        family: Family,
        chance: random.Random,
        generator: torch.Generator,
        axes: Sequence[SharedAxis],
        most_draws: int,
    ) -> None:
        super().__init__()
        self._most_draws = math.inf if family in _UNCHANGED else most_draws
        self._family = family
        self._generator = generator
        self._axes = axes if family is Family.SCALED_AXIS else ()
        self._axes_seed = chance.getrandbits(62)
        self._drew_labels = False
        self._reached: WeakValueDictionary[int, torch.UntypedStorage] = WeakValueDictionary()
        self.chance = chance
        self.shapes: dict[str, torch.Size] = {}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        result = self._call(name, func, args, kwargs)
        if self._family is Family.NORMAL and (
            name in _FLOAT_DRAWS | _OTHER_DRAWS or any(map(self.reached, dense_tensors((args, kwargs))))
        ):
            for tensor in dense_tensors(args[0] if name == "__setitem__" else result):
                self._reached[id(tensor.untyped_storage())] = tensor.untyped_storage()
        return result

    def reached(self, tensor: Tensor) -> bool:
        """Whether a draw went into it. Only the normal family keeps track."""
        return id(tensor.untyped_storage()) in self._reached

    def _call(self, name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if name not in _FLOAT_DRAWS | _OTHER_DRAWS:
            return func(*args, **kwargs)
        # A seed or a generator in the file would give every call the same input.
        for generator in (self._generator, torch.default_generator):
            generator.manual_seed(self.chance.getrandbits(62))
        result = func(*args, **{key: value for key, value in kwargs.items() if key != "generator"})
        if name in _OTHER_DRAWS or not result.is_floating_point():
            self._drew_labels = True
            return result
        return self._redrawn(result) if len(self.shapes) < self._most_draws else result

    def vary_directly(self, tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point() or (self._drew_labels and is_whole(tensor)):
            return tensor
        self._generator.manual_seed(self.chance.getrandbits(62))
        return self._redrawn(_wobbled(tensor, not tensor.any()))

    def scaled(self, operand: str, tensor: Tensor) -> Tensor:
        self.shapes[operand] = tensor.shape
        for at, pair in enumerate(self._axes):
            for name, axis, sign in ((pair.first, pair.first_axis, 1), (pair.second, pair.second_axis, -1)):
                if name == operand:
                    tensor.movedim(axis, -1).mul_(self._scales(at, tensor.shape[axis], sign, tensor))
        return tensor

    def _scales(self, pair: int, size: int, sign: int, like: Tensor) -> Tensor:
        reach = 4 if like.dtype == torch.float16 else 16  # fp16 ends at 2^16
        exponents = [round(reach * (2 * at / (size - 1) - 1)) for at in range(size)]
        random.Random(self._axes_seed + pair).shuffle(exponents)
        return like.new_tensor([2.0 ** (sign * exponent) for exponent in exponents])

    def _redrawn(self, tensor: Tensor) -> Tensor:
        if self._family is Family.OPPOSED:
            tensor.normal_(_OPPOSED_MEAN if len(self.shapes) % 2 else -_OPPOSED_MEAN, 0.7)
        elif self._family is Family.NEAR_ONE:
            tensor.normal_(0, max((1, *tensor.shape)) ** -0.5).exp_()
        elif self._family not in _UNCHANGED:
            tensor.normal_(*_MOMENTS.get(self._family, (0, 1)))
        if self._family is Family.SPIKES and tensor.numel():
            for index in {_any_index(tensor, self.chance) for _ in range(4)}:
                tensor[index] *= 100
        return self.scaled(f"draw {len(self.shapes)}", tensor)


def _small_scales(weights: Mapping[str, Tensor]) -> dict[str, float]:
    """Beside a running variance near 1 an epsilon is lost, so the small family shrinks that too.

    The layer's weight shrinks with its deviation, or a deep network would overflow.
    """
    deviation = _MOMENTS[Family.SMALL][1]
    scales: dict[str, float] = {}
    for path in weights:
        if (layer := path.removesuffix("running_var")) != path:
            scales |= {buffer_name(path): deviation**2, buffer_name(f"{layer}weight"): deviation}
    return scales


def _is_mask(tensor: Tensor) -> bool:
    """Zeros and ones. Code such as `mask == 1` and `(1 - mask) * -1e9` needs the ones exact."""
    if not tensor.is_floating_point() or not tensor.numel():
        return False
    return [float(end) for end in tensor.aminmax()] == [0, 1] and is_whole(tensor)


def _wobbled(tensor: Tensor, all_zero: bool) -> Tensor:
    """Keeps signs and zeros, so that a variance stays positive and a triangle stays a triangle."""
    noise = torch.empty_like(tensor).normal_(0, 0.25)
    if all_zero:
        return noise
    most = torch.finfo(tensor.dtype).max
    return torch.where(tensor.isinf(), tensor, noise.exp_().mul_(tensor).clamp_(-most, most))


def _varied_if_uniform(tensor: Tensor) -> Tensor:
    """Ones or zeros stand in for a weight. They move inwards, so that a probability or a length stays one."""
    if not tensor.is_floating_point() or not tensor.numel() or tensor.min() != tensor.max():
        return tensor
    noise = torch.empty_like(tensor).uniform_(0, 0.5)
    return tensor * (1 - noise) if tensor.any() else noise


def _with_nan(tensor: Tensor, chance: random.Random) -> Tensor:
    if tensor.is_floating_point() and tensor.numel():
        tensor = tensor.clone()
        tensor[_any_index(tensor, chance)] = math.nan
    return tensor


def _any_index(tensor: Tensor, chance: random.Random) -> tuple[int, ...]:
    return tuple(chance.randrange(size) for size in tensor.shape)

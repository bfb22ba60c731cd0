"""What a runner is sent and what it answers. Free of torch, so that the web process can read it."""

import hashlib
import math
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict

# Raised whenever a rule of the judge changes, so that older admissions and approvals show as stale.
JUDGE_VERSION = 4
CONFIRMATION_TRIES = 2  # for each of a job's `confirm_best`: the next fastest stands in for one that fails

ITEM_BYTES = {
    "bool": 1,
    "uint8": 1,
    "int8": 1,
    "int16": 2,
    "int32": 4,
    "int64": 8,
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
}


class Target(StrEnum):
    CUDA = "cuda"
    CPU = "cpu"

    @property
    def suffix(self) -> str:
        return ".cu" if self is Target.CUDA else ".cpp"


class Precision(StrEnum):
    FP32 = "fp32"
    TF32 = "tf32"
    FP16 = "fp16"
    BF16 = "bf16"


class Stage(StrEnum):
    SCREEN = "screen"
    CONFIRM = "confirm"


class AdmissionStatus(StrEnum):
    OK = "ok"
    DEGENERATE = "degenerate"
    NONDETERMINISTIC = "nondeterministic"
    TOO_LARGE = "too_large"
    UNSUPPORTED = "unsupported"
    INVALID = "invalid"


class VerdictStatus(StrEnum):
    OK = "ok"
    WRONG = "wrong"
    INVALID = "invalid"
    COMPILE_ERROR = "compile_error"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    RUNNER_ERROR = "runner_error"


class Flag(StrEnum):
    """Something that a reviewer should know about a kernel that passed."""

    BEATS_FLOOR = "beats_floor"
    NOISY = "noisy"
    SWALLOWS_NAN = "swallows_nan"
    SPINS_ON_BLOCKS = "spins_on_blocks"
    POSSIBLE_RACE = "possible_race"
    NOT_REPEATABLE = "not_repeatable"
    VARIANT_FAILED = "variant_failed"
    NOT_SANITIZED = "not_sanitized"
    UNCONFINED = "unconfined"
    NO_COMPILED_BASELINE = "no_compiled_baseline"
    TENSOR_MAPS = "tensor_maps"

    @property
    def meaning(self) -> str:
        return _FLAG_MEANINGS[self]


_FLAG_MEANINGS = {
    Flag.BEATS_FLOOR: "It is faster than the hardware's floor: it may skip work that PyTorch does.",
    Flag.NOISY: "The device was busy, so the speed-up is against PyTorch's quickest call. Measure again.",
    Flag.SWALLOWS_NAN: "It returns numbers where PyTorch passes a NaN in the input on.",
    Flag.SPINS_ON_BLOCKS: "It seems to wait on other blocks without a cooperative launch, and may deadlock.",
    Flag.POSSIBLE_RACE: "racecheck reports a race, as it also does for some sound uses of mbarriers.",
    Flag.NOT_REPEATABLE: "Two calls on one input gave different bits: atomics, or a race.",
    Flag.VARIANT_FAILED: "It fails with some of its other tuning values.",
    Flag.NOT_SANITIZED: "compute-sanitizer did not run to its end.",
    Flag.UNCONFINED: "It ran unconfined, since this host has no Landlock or no seccomp.",
    Flag.NO_COMPILED_BASELINE: "torch.compile was not timed, so the speed-up may be overstated.",
    Flag.TENSOR_MAPS: "It uses tensor maps, which are experimental and need sm_90 or later.",
}


class Record(BaseModel):
    """Unknown fields are ignored, since later releases may add some. NaN and infinity are not JSON."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Document(Record):
    """A record that is stored or sent whole, and so carries a version."""

    version: Literal[1] = 1


class Device(Record):
    target: Target
    name: str
    arch: str  # "sm_89", "sm_90", "x86_64"
    sm_count: int  # threads, on the cpu target
    memory_bytes: int = 0
    cache_bytes: int = 0  # the last level
    shared_bytes_per_block: int = 0
    shared_bytes_per_sm: int = 0
    features: list[str] = []  # instruction sets of a CPU


class Environment(Record):
    """A runner's device and software."""

    device: Device
    torch: str
    cuda: str = ""
    driver: str = ""
    judge: int = JUDGE_VERSION
    confined: bool = True

    @property
    def key(self) -> str:
        """Equal on runners that may share an admission. The driver is left out; approvals watch it."""
        device = self.device
        parts = (device.target.value, device.name, device.sm_count, self.torch, self.cuda, self.judge)
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


class OperatorSpec(Record):
    name: str
    source: str
    overrides: dict[str, str] = {}  # NAME -> Python literal, as given to --set


class Role(StrEnum):
    INPUT = "input"
    WEIGHT = "weight"
    OUTPUT = "output"
    WORKSPACE = "workspace"


class Buffer(Record):
    name: str
    role: Role
    dtype: str  # a key of ITEM_BYTES
    shape: list[int]
    path: str = ""  # a weight's attribute path in the model, such as "layers.0.bias"

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return self.numel * ITEM_BYTES[self.dtype]


class Signature(Record):
    buffers: list[Buffer]
    scalars: dict[str, int | float] = {}
    arguments: list[str] = []  # forward's arguments in order, tensors and scalars alike

    def of(self, role: Role) -> list[Buffer]:
        return [buffer for buffer in self.buffers if buffer.role is role]


class Timing(Record):
    """One contender's timed calls. `time_ms` is their median."""

    name: str  # "kernel", "incumbent", or a baseline: "eager", "eager_tuned", "compile", "eager_fp32", …
    time_ms: float
    samples_ms: list[float] = []


class Floor(Record):
    time_ms: float
    bound: Literal["memory", "arithmetic"]
    size_bytes: int
    flops: int
    bytes_per_s: float
    flops_per_s: float


class FamilyLimit(Record):
    """The limits on admission's own draw of one input family, relative to the answer's size."""

    family: str
    rms_limit: float | None = None
    max_limit: float | None = None


class Pieces(Record):
    """How references are computed in pieces: these inputs and all outputs split along their first axis."""

    inputs: list[str]
    rows: int


class SharedAxis(Record):
    """An axis that two operands are contracted over. An operand is a weight, or get_inputs' Nth draw."""

    first: str
    first_axis: int
    second: str
    second_axis: int


class Admission(Document):
    status: AdmissionStatus
    message: str
    operator: str = ""
    overrides: dict[str, str] = {}  # those in force, the cpu target's default sizes included
    environment: Environment | None = None
    precision: Precision | None = None
    signature: Signature | None = None
    operations: list[str] = []  # the torch functions that forward calls, such as "softmax" or "conv2d"
    families: list[FamilyLimit] = []
    dropped_families: dict[str, str] = {}  # family -> why
    pieces: Pieces | None = None
    shared_axes: list[SharedAxis] = []
    baselines: list[Timing] = []  # in the class asked for
    baseline_ms: float | None = None  # the fastest of them
    eager_ms: float | None = None  # PyTorch with its default settings, whatever their class
    floor: Floor | None = None
    notes: list[str] = []


class FamilyError(Record):
    """A kernel's error on one input family, relative to the answer's size, in the class asked for.

    The figures are null for a non-finite answer and where the family has no limit. A screen stops raising
    a limit once the kernel is inside it; a confirmation shows the whole limit.
    """

    family: str
    passed: bool
    rms_error: float | None = None
    rms_limit: float | None = None
    max_error: float | None = None
    max_limit: float | None = None


class Resources(Record):
    """What one CUDA function takes. Occupancy (0 to 1) is known only once it is loaded on a GPU."""

    kernel: str
    registers: int
    spill_bytes: int
    shared_bytes: int
    occupancy: float | None = None


class Comparison(Record):
    """`ratio` is the other side's time over the kernel's, with a 99% interval."""

    against: str  # a Timing's name
    outcome: Literal["faster", "same", "slower"]
    ratio: float
    low: float
    high: float


class Trial(Record):
    """One set of tuning values that a screen tried."""

    params: dict[str, int]
    status: VerdictStatus
    time_ms: float | None = None
    message: str = ""


class Sanitizer(Record):
    status: Literal["clean", "errors", "partial", "unavailable"]
    message: str


class KernelProfile(Record):
    kernel: str
    metrics: dict[str, float]  # units are in the names: "dram_percent", "duration_us"
    stalls: dict[str, float]  # the commonest reasons, as percentages of all stalls


class Profile(Record):
    available: bool
    digest: str  # a few lines for a prompt or a page, or why there is no profile
    kernels: list[KernelProfile] = []


class Verdict(Document):
    status: VerdictStatus
    message: str
    stage: Stage = Stage.SCREEN
    kernel_id: str = ""  # the KernelTask's
    device: str | None = None
    kernel_hash: str | None = None
    params: dict[str, int] | None = None
    classes_met: list[Precision] | None = None
    flags: list[Flag] = []
    time_ms: float | None = None
    baseline_ms: float | None = None
    speedup: float | None = None
    baseline: str | None = None  # which baseline was the fastest
    eager_ms: float | None = None
    speedup_eager: float | None = None
    floor_share: float | None = None  # the floor's time over the kernel's
    floor_bound: Literal["memory", "arithmetic"] | None = None
    errors: list[FamilyError] = []
    timings: list[Timing] = []
    comparisons: list[Comparison] = []
    trials: list[Trial] = []
    resources: list[Resources] = []
    sanitizer: Sanitizer | None = None
    profile: Profile | None = None
    elapsed_s: float = 0.0


class KernelTask(Record):
    id: str = ""
    source: str
    params: dict[str, int] | None = None  # freezes the tuning; a screen without them tunes
    trusted: bool = False  # shipped with the bank, so it may run where nothing can confine it


class Job(Document):
    """Work for a runner. It admits the operator unless `admission` is given, then judges `kernels`."""

    id: str
    attempt: str = ""  # echoed in the result
    target: Target
    operator: OperatorSpec
    precision: Precision | None = None  # null: the operator's own dtype
    admission: Admission | None = None
    stage: Stage = Stage.SCREEN  # a kernel to confirm that has no params is screened first
    kernels: list[KernelTask] = []
    incumbent: KernelTask | None = None  # confirmations are timed against it
    confirm_best: int = 0  # after screening, also confirm this many of the fastest
    profile: bool = False  # profile the kernels that are confirmed


class JobResult(Document):
    """One verdict for each kernel in order, then those of `confirm_best`; none if admission refused."""

    job_id: str
    attempt: str = ""
    environment: Environment | None = None
    admission: Admission | None = None  # set when the job carried none
    verdicts: list[Verdict] = []
    error: str = ""  # the runner could not do the job at all; never held against a kernel
    elapsed_s: float = 0.0

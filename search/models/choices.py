"""Every state and kind that is stored. Later releases may add members."""

from django.db.models import TextChoices


class Category(TextChoices):
    MEMORY = "memory", "memory access"
    ASYNCHRONY = "asynchrony", "asynchrony and latency hiding"
    PRECISION = "precision", "data type and precision"
    COMPUTE = "compute", "compute and instructions"
    PARALLELISM = "parallelism", "parallelism and occupancy"
    CONTROL = "control", "control flow and indexing"


class Transport(TextChoices):
    BROKER = "broker"
    FILES = "files"


class Provenance(TextChoices):
    """Where a run was measured."""

    LOCAL = "local"
    IMPORTED = "imported"
    RECORDED = "recorded"  # shipped with the product


class RunState(TextChoices):
    ADMITTING = "admitting"
    RUNNING = "running"
    PAUSED = "paused"
    FINISHED = "finished"
    FAILED = "failed"
    CANCELLED = "cancelled"


ACTIVE_RUN_STATES = (RunState.ADMITTING, RunState.RUNNING)
ENDED_RUN_STATES = (RunState.FINISHED, RunState.FAILED, RunState.CANCELLED)


class RoundState(TextChoices):
    IDEAS = "ideas"
    BRANCHES = "branches"
    CONFIRMING = "confirming"
    CLOSED = "closed"


class Origin(TextChoices):
    """Who or what wrote an idea or a branch's kernel."""

    MODEL = "model"  # in answer to a prompt, through an endpoint or an agent
    REPAIR = "repair"  # likewise, from its parent's failed verdict
    BANK = "bank"
    PERSON = "person"  # typed or submitted, by a person or with their token


class BranchState(TextChoices):
    WRITING = "writing"
    QUEUED = "queued"  # has a kernel, which is in no job yet
    SCREENING = "screening"
    SHORTLISTED = "shortlisted"  # passed its screen and is to be confirmed, but is in no job yet
    CONFIRMING = "confirming"
    DONE = "done"
    CANCELLED = "cancelled"


UNSCREENED_BRANCH_STATES = (BranchState.WRITING, BranchState.QUEUED, BranchState.SCREENING)
UNCONFIRMED_BRANCH_STATES = (BranchState.SHORTLISTED, BranchState.CONFIRMING)
OPEN_BRANCH_STATES = UNSCREENED_BRANCH_STATES + UNCONFIRMED_BRANCH_STATES


class BranchStatus(TextChoices):
    """A verdict's status, or why the branch has no verdict of its own."""

    OK = "ok"
    WRONG = "wrong"
    INVALID = "invalid"
    COMPILE_ERROR = "compile_error"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    RUNNER_ERROR = "runner_error"
    NO_KERNEL = "no_kernel"  # no reply held one
    DUPLICATE = "duplicate"  # an earlier branch of the run has the same kernel


class ExchangeKind(TextChoices):
    IDEAS = "ideas"
    CODE = "code"
    REPAIR = "repair"


class ExchangeState(TextChoices):
    WAITING = "waiting"  # for budget, or for other calls to end
    OPEN = "open"  # budget is reserved; a worker or an agent may claim it
    CLAIMED = "claimed"
    ANSWERED = "answered"  # stored, not yet parsed
    USED = "used"
    FAILED = "failed"  # `error` says why; a retry is another exchange
    CANCELLED = "cancelled"


class JobKind(TextChoices):
    ADMIT = "admit"
    SCREEN = "screen"
    CONFIRM = "confirm"


class JobState(TextChoices):
    OUT = "out"  # waits for a runner, on the broker or in files
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


OPEN_JOB_STATES = (JobState.OUT, JobState.RUNNING)


class EventKind(TextChoices):
    RUN = "run"
    ROUND = "round"
    IDEA = "idea"
    BRANCH = "branch"
    EXCHANGE = "exchange"
    REVIEW = "review"  # an approval, a comment or a new measurement of a branch

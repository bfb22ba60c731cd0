from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from gpu_runner.contracts import Precision, Target
from gpu_runner.limits import MAX_SOURCE_BYTES
from search.models.choices import Transport

ModelName = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200, pattern=r"^[^\x00]*$")]
Text = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]  # PostgreSQL cannot store a NUL


class Budget(BaseModel):
    """When a run stops. Null is no cap."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    rounds: int = Field(default=3, ge=1, le=1000, description="Rounds at most.")
    max_tokens: int | None = Field(default=None, ge=1, le=10**12, description="Tokens in and out at most.")
    max_usd: float | None = Field(default=None, gt=0, description="Dollars at most.")
    max_gpu_s: float | None = Field(default=None, gt=0, description="Seconds of a runner's time at most.")
    max_wall_s: float | None = Field(default=None, gt=0, description="Seconds at most, pauses left out.")
    plateau_rounds: int | None = Field(
        default=None, ge=1, le=1000, description="Stop after this many rounds in a row gain under 1%."
    )
    floor_share: float | None = Field(
        default=None, gt=0, le=1, description="Stop once the best kernel reaches this share of the floor."
    )


class RunSettings(Budget):
    """All that a launch chooses, apart from the operator. It holds no key and no address."""

    version: Literal[1] = 1
    target: Target = Target.CPU
    precision: Precision | None = Field(default=None, description="Null: the operator's own dtype.")
    overrides: dict[Text, Text] = Field(default={}, max_length=64, description="NAME -> Python literal.")
    environment: str = Field(
        default="", pattern=r"^[0-9a-f]{0,16}$", description="A runner's environment key; empty: any."
    )
    transport: Transport = Transport.BROKER

    proposer: str = Field(default="bank", max_length=20, description="bank, openai or agent.")
    code_models: list[ModelName] = Field(
        default=[], max_length=8, description="MODEL or ENDPOINT:MODEL; an idea's branches take turns."
    )
    idea_model: ModelName = Field(default="", description="Empty: the first of the code models.")
    max_reply_tokens: int = Field(default=16384, ge=16, le=1_000_000, description="Thinking included.")
    max_prompt_chars: int = Field(default=100_000, ge=20_000, le=2_000_000, description="The longest prompt.")
    temperature: float | None = Field(default=None, ge=0, le=2, description="Null: the model's default.")
    parallel_calls: int = Field(default=32, ge=1, le=64, description="Calls to endpoints at one time.")
    guidance: Text = Field(default="", max_length=4000, description="Your own words, for every prompt.")

    strategy: str = Field(default="branching", max_length=20)
    ideas: int = Field(default=4, ge=1, le=32, description="Ideas a round.")
    branches: int = Field(default=2, ge=1, le=16, description="Kernels an idea.")
    seeds: int = Field(default=3, ge=1, le=8, description="Kernels that seed the next round.")
    repairs: int = Field(default=1, ge=0, le=5, description="Repairs of a failed kernel.")
    use_bank: bool = Field(default=True, description="Start from the bank's kernels, and show them.")
    start_kernel: Text = Field(default="", max_length=MAX_SOURCE_BYTES, description="Your own kernel.")
    profile: bool = Field(default=True, description="Profile the kernels that are confirmed.")
    grace_s: float = Field(
        default=120, ge=0, le=86400, description="How long a round waits for its last quarter of branches."
    )

    def changed(self, **changes: Any) -> "RunSettings":
        """A copy with these values, checked."""
        return RunSettings.model_validate(self.model_dump() | changes)

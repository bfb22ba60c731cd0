"""Evidence of what works: yields, experiments, training data and run files."""

from search.evidence.comparison import Comparison, compare_arms
from search.evidence.experiments import (
    ARM_SETTINGS,
    Arm,
    cancel_experiment,
    estimate_experiment,
    launch_experiment,
)
from search.evidence.recorded import import_recorded
from search.evidence.run_file.exporting import export_run, run_file_name
from search.evidence.run_file.importing import import_run
from search.evidence.run_file.reading import MAX_RUN_FILE_BYTES
from search.evidence.training import TrainingFilter, TrainingFormat, training_lines
from search.evidence.yields import RunYield, Yield, run_yield

__all__ = [
    "ARM_SETTINGS",
    "MAX_RUN_FILE_BYTES",
    "Arm",
    "Comparison",
    "RunYield",
    "TrainingFilter",
    "TrainingFormat",
    "Yield",
    "cancel_experiment",
    "compare_arms",
    "estimate_experiment",
    "export_run",
    "import_recorded",
    "import_run",
    "launch_experiment",
    "run_file_name",
    "run_yield",
    "training_lines",
]

"""What a run does next, and all that people and agents can do to it.

Pages, the API, commands and tasks are thin callers of these functions, and check permissions themselves.
"""

from search.engine.admissions import find_admission, request_admission
from search.engine.advancing import advance
from search.engine.agents import answer_prompt, claim_prompt, open_prompts, release_prompt
from search.engine.control import cancel, check_launch, clone, launch, pause, resume
from search.engine.estimating import Estimate, estimate
from search.engine.files import export_jobs, import_results
from search.engine.measuring import measure
from search.engine.operators import add_operator, builtin_operators, find_operator, import_operator
from search.engine.results import accept_result, job_ended
from search.engine.steering import add_idea, attach_bank_kernel, pin, prune, search_on, submit_kernel
from search.engine.sweeping import sweep
from search.engine.waiting import of_job as job_waits_for

__all__ = [
    "Estimate",
    "accept_result",
    "add_idea",
    "add_operator",
    "advance",
    "answer_prompt",
    "attach_bank_kernel",
    "builtin_operators",
    "cancel",
    "check_launch",
    "claim_prompt",
    "clone",
    "estimate",
    "export_jobs",
    "find_admission",
    "find_operator",
    "import_operator",
    "import_results",
    "job_ended",
    "job_waits_for",
    "launch",
    "measure",
    "open_prompts",
    "pause",
    "pin",
    "prune",
    "release_prompt",
    "request_admission",
    "resume",
    "search_on",
    "submit_kernel",
    "sweep",
]

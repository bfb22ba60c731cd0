"""Writes prompts from the templates beside this file, and reads the replies. No database is involved."""

from search.prompts.ideas import Proposal, categorise, ideas_in, without_repeats
from search.prompts.replies import Unusable, kernel_in
from search.prompts.writer import Example, PastIdea, ShownKernel, Task, Writer, retry_prompt

__all__ = [
    "Example",
    "PastIdea",
    "Proposal",
    "ShownKernel",
    "Task",
    "Unusable",
    "Writer",
    "categorise",
    "ideas_in",
    "kernel_in",
    "retry_prompt",
    "without_repeats",
]

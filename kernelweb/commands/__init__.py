"""The subcommands of `kernelweb`.

Each is a module with `add_arguments(parser)` and `main(args) -> int`. It is imported after Django is set up
on the data folder, and `main` is called once the database is migrated, unless it sets `migrate=False`.
"""

# name -> (module, help)
COMMANDS = {
    "serve": ("serve", "serve the dashboard, with its workers and a local runner"),
    "search": ("search", "search for an operator's fastest kernel, without a browser"),
    "resume": ("resume", "finish the runs that were interrupted"),
    "jobs": ("jobs", "carry jobs to and from a GPU host as files"),
    "export": ("export", "write an approved kernel as a package for PyTorch"),
    "run": ("run", "list, pause, cancel, clone, export and import runs, and see what they yielded"),
    "experiment": ("experiment", "compare strategies or models at an equal budget"),
    "training-data": ("training_data", "export exchanges, ideas, kernels and verdicts as JSON Lines"),
    "operator": ("operators", "add operators from files or folders, and list them"),
    "agent": ("agent", "answer the prompts of runs whose proposer is `agent`"),
    "mcp": ("mcp", "serve a coding agent over MCP, on standard input and output"),
    "user": ("user", "manage users and their roles"),
    "token": ("token", "manage tokens for the JSON API"),
    "doctor": ("doctor", "check this host and its services, and say how to mend what is wrong"),
    "database": ("database", "migrate, back up and restore the database"),
    "web": ("web", "in production: serve the dashboard alone"),
    "sweep": ("sweep", "in production: send again the work that was lost"),
}


class UsageError(Exception):
    """The command was called wrongly. Its text is printed, and the exit status is 2."""

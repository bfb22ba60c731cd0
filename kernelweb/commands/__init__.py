"""The subcommands of `kernelweb`.

Each is a module with `add_arguments(parser)` and `main(args) -> int`. It is imported after Django is set up
on the data folder, and `main` is called once the database is migrated.
"""

# name -> (module, help)
COMMANDS = {
    "serve": ("serve", "serve the dashboard, with its workers and a local runner"),
    "search": ("search", "search for an operator's fastest kernel, without a browser"),
    "resume": ("resume", "finish the runs that were interrupted"),
    "jobs": ("jobs", "carry jobs to and from a GPU host as files"),
    "export": ("export", "write an approved kernel as a package for PyTorch"),
}


class UsageError(Exception):
    """The command was called wrongly. Its text is printed, and the exit status is 2."""

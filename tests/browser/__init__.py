"""A package, so that the browser closes before other tests run: its event loop would break theirs."""

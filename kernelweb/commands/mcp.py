"""`kernelweb mcp`: serves a coding agent over standard input and output."""

import argparse

from search.mcp_server import make_server


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "An MCP client starts this command. It works on the data folder, beside any server."


def main(args: argparse.Namespace) -> int:
    make_server().run("stdio")
    return 0

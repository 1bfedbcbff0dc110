"""reangle dashboard DIR... [--port N]"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `reangle dashboard`."""
    parser.add_argument(
        "directories",
        nargs="+",
        type=Path,
        metavar="DIR",
        help="searched for runs, tables, kept results and sweeps",
    )
    parser.add_argument(
        "--port", type=int, default=8765, help="on 127.0.0.1; default: 8765; 0 selects a free port"
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Print the dashboard's address, and serve it until interrupted."""
    from reangle.experiments.reporting.server import create_server

    server, listener = create_server(arguments.directories, arguments.port)
    with listener:
        host, port = listener.getsockname()
        print(f"http://{host}:{port}/  (Ctrl+C stops the dashboard)", flush=True)
        server.run([listener])

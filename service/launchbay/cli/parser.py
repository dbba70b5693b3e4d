"""The command line's grammar and help."""

from argparse import ArgumentParser, Namespace


def parse(arguments: list[str]) -> Namespace:
    parser = ArgumentParser(prog="launchbay")
    serve = parser.add_subparsers(dest="command", required=True).add_parser("serve")
    serve.add_argument("--host")
    serve.add_argument("--port")
    serve.add_argument("--devices")
    serve.add_argument("--data-dir")
    serve.add_argument("--no-sandbox", dest="sandbox", action="store_false", default=None)
    serve.add_argument("--embedded-in", type=int)
    return parser.parse_args(arguments)

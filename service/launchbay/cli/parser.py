"""The command line's grammar and help."""

import re
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

from launchbay import __version__
from launchbay.protocol.errors import InvalidRequest

FIELD = "field:"  # an option whose `dest` starts with this is sent as it is, as the launch field of that name
_CODE_FILES = "CUDA C++, .ptx, .cubin or .fatbin"
_LAUNCH_FILES = f"{_CODE_FILES}, or a .json request that holds its code"
_VALUES = """\
values:
  3  -0.5  nan  true  null    a number, a boolean or a null pointer
  int32:3                     a number of a stated type
  a.npy  bfloat16:a.npy       a NumPy file, and one that holds bit patterns
  empty:4x3                   an output that the kernel must write in full
  zeros:4x3  ones:8  range:8  an array made on the server. After the shape may come a dtype and
  fill:8:value=2.5            settings, as in random:64x64:float16:low=0:high=1:seed=7
  random:1024  normal:1024  permutation:1024
  buffer:ID                   a stored array
  [1,2,3]  {"fields":{...}}   JSON, as in the HTTP API

exit status: 0 on success, 1 on a mismatch, 2 on any error
"""
_RUN = """\
example:
  launchbay run add.cu --threads 3 a=a.npy b=b.npy c=empty:3 n=3 --expect c=sum.npy
"""
_TUNE = """\
example:
  launchbay tune add.cu --threads 4096 --block 64,256 -D UNROLL=1,4 \\
      a=random:4096 b=random:4096 c=empty:4096 n=4096 --reference plain.cu

-D, --kernel, --entry, --grid, --block, --threads, --cluster and --shared-bytes take lists. All combinations are tried.
The geometry may be a formula of the settings and the arguments: --grid 'cdiv(n, block * UNROLL)'.
"""
_SCORE = """\
examples:
  launchbay score level1/19_ReLU.py attempts/
  launchbay score level1/ runs/model-a/ --json --resume scores.jsonl

exit status: 0 if every candidate got a verdict, right or wrong, and otherwise 2
"""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """One line, where argparse would bury it under a screen of options."""
        advice = f"See {self.prog} --help."
        if arch := re.match(r"unrecognized arguments: -arch=(\S+)", message):
            advice = f"Write --arch {arch[1]}."
        elif flag := re.match(r"unrecognized arguments: (-O\d|-G|-(?:std|-?use_fast|ftz|fmad|maxrreg)\S*)", message):
            advice = f"A compiler flag is written --option={flag[1]}."
        self.exit(2, f"error: {message}. {advice}\n")


def parse(arguments: list[str]) -> Namespace:
    parser = _Parser(prog="launchbay", description="Compile, run, verify and time GPU kernels.")
    parser.add_argument("--version", action="version", version=f"launchbay {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, epilog: str | None = None) -> ArgumentParser:
        style: dict[str, Any] = {"formatter_class": RawDescriptionHelpFormatter, "allow_abbrev": False}
        return commands.add_parser(name, help=purpose, description=purpose, epilog=epilog, **style)

    _serve(command("serve", "Start a server.", "Every setting is also a LAUNCHBAY_* variable."))
    _client(command("devices", "List the devices."))
    _compile(command("compile", "Compile a file and describe its kernels."))
    _run(command("run", "Run a kernel, and verify or time it.", f"{_RUN}\n{_VALUES}"))
    _tune(command("tune", "Try variants of a launch and rank the correct ones.", f"{_TUNE}\n{_VALUES}"))
    _score(command("score", "Judge candidate solutions of a problem, or of a set of problems.", _SCORE))
    if not arguments:
        parser.print_help(sys.stderr)
        parser.exit(2)
    if arguments[0] not in commands.choices:
        return parser.parse_args(arguments)
    # Only a subcommand's own parser lets values and options come in any order.
    return _parse(commands.choices[arguments[0]], arguments[1:], command=arguments[0], variables={})


class _CellParser(_Parser):
    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        if message:
            raise InvalidRequest(message.removeprefix("error: ").strip())
        super().exit(status)


def parse_cell(words: list[str], variables: Mapping[str, Any]) -> Namespace:
    """The first line of a %%cuda cell. A value may also be the name of one of the notebook's `variables`."""
    usage = "%%%%cuda [NAME=VALUE ...] [options]"  # argparse halves the percent signs
    style: dict[str, Any] = {"formatter_class": RawDescriptionHelpFormatter, "allow_abbrev": False}
    parser = _CellParser("%%cuda", usage, epilog=_VALUES, **style)
    parser.add_argument("--as", dest="name", help="keep the result, or the module, in this variable")
    parser.add_argument("--url", help="the server (default: LAUNCHBAY_URL, or else an embedded one)")
    _build(parser)
    _launch(parser)
    _results(parser.add_argument_group("results").add_argument)
    return _parse(parser, words, variables=variables)


def _parse(parser: ArgumentParser, words: list[str], **known: Any) -> Namespace:
    # A leading space keeps argparse from taking -1e-3 or -inf for an option.
    words = [f" {word}" if re.match(r"-(\.?\d|inf$)", word) else word for word in words]
    return parser.parse_intermixed_args(words, Namespace(**known))


def _serve(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", help="the address to listen on (default: 127.0.0.1)")
    add("--port", help="the port, or 0 for a free one (default: 8000)")
    add("--devices", help="auto (default), cuda, cpu, or a list such as cuda:0,cuda:1")
    add("--data-dir", metavar="FOLDER", help="where modules and buffers are stored")
    add("--no-sandbox", dest="sandbox", action="store_false", default=None, help="do not confine compilers and workers")
    add("--embedded-in", type=int, metavar="PID", help="use a temporary folder, and stop when this parent process ends")


def _client(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--url", help="the server (default: LAUNCHBAY_URL, or else an embedded one). The key is LAUNCHBAY_KEY")
    add("--json", action="store_true", help="print the reply, or the error, as JSON")


def _code(parser: ArgumentParser, kinds: str = _CODE_FILES) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help=kinds)
    _client(parser)
    _build(parser)


def _build(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("code").add_argument
    many: dict[str, Any] = {"action": "append", "default": []}
    add("-D", dest="defines", metavar="NAME[=VALUE]", help="define a macro", **many)
    add("-I", dest="include", type=Path, metavar="FOLDER", help="look for headers here too", **many)
    add("--option", dest="options", metavar="FLAG", help="a compiler flag, as in --option=--use_fast_math", **many)
    add("--arch", help="such as sm_90a (default: the device's own)")
    add("--compiler", choices=("nvrtc", "nvcc"), help="nvcc is slower, and builds what nvrtc refuses (default: nvrtc)")


def _compile(parser: ArgumentParser) -> None:
    _code(parser)
    add = parser.add_argument
    add("--kernel", dest="kernels", action="append", metavar="NAME", help="instantiate a template: 'reduce<float>'")
    for kind in ("ptx", "sass", "cubin"):
        add(f"--{kind}", type=Path, metavar="FILE", help=f"save the {kind.upper() if kind != 'cubin' else kind}")


def _launch(parser: ArgumentParser) -> None:
    parser.add_argument(
        "values", nargs="*", default=[], metavar="NAME=VALUE", help="the arguments, by name or in order"
    )
    named: dict[str, Any] = {"action": "append", "default": [], "metavar": "NAME=VALUE"}

    add = parser.add_argument_group("launch").add_argument
    add("--request", type=Path, metavar="FILE.json", help="a request as in the HTTP API, which the options add to")
    add("--kernel", metavar="NAME", help="needed where the file has several, or a template: 'reduce<float, 256>'")
    add("--entry", metavar="NAME", help="a host function that launches the kernels (default: the only one)")
    add("--threads", metavar="N", help="how many threads to cover, such as 1000 or 64x64")
    add("--grid", metavar="G", help="blocks, in place of --threads")
    add("--block", metavar="B", help="threads in a block, such as 256 or 16x16")
    add("--shared-bytes", metavar="N", help="dynamic shared memory")
    add("--cluster", metavar="C", help="blocks in a cluster")
    add("--cooperative", dest=FIELD + "cooperative", action="store_true", default=None, help="launch cooperatively")
    add("--array", dest="arrays", help="a named array, for a request's steps and offsets", **named)
    add("--global", dest="globals", help="set a __constant__ or __device__ variable", **named)
    add("--device", dest=FIELD + "device", metavar="ID", help="default: the least busy")
    add("--timeout", dest=FIELD + "timeout", type=float, metavar="SECONDS", help="of device time (default: 10)")

    add = parser.add_argument_group("verification").add_argument
    add("--expect", help="what an array must hold afterwards", **named)
    add("--reference", type=Path, metavar="FILE", help="compare with this file's kernel, on the same inputs")
    add("--reference-kernel", metavar="NAME", help="the reference's name, in FILE unless --reference is given")
    add("--reference-entry", metavar="NAME", help="its launcher, in place of its kernel and geometry")
    add("--reference-threads", metavar="N", help="default: --threads")
    add("--reference-grid", metavar="G", help="not inherited from --grid")
    add("--reference-block", metavar="B", help="not inherited from --block")
    add("--reference-shared-bytes", metavar="N", help="not inherited from --shared-bytes")
    add(
        "--compare",
        dest=FIELD + "compare",
        action="append",
        metavar="NAME",
        help="default: every array that both kernels may write",
    )
    add("--trials", dest=FIELD + "trials", type=int, metavar="N", help="repeat on fresh random inputs")
    add("--rtol", type=float, help="relative tolerance")
    add("--atol", type=float, help="absolute tolerance")

    add = parser.add_argument_group("timing").add_argument
    add("--benchmark", action="store_true", help="time the kernel. Each option below implies this")
    add("--cache", choices=["cold", "clean", "warm"], help="default: cold")
    add("--seconds", type=float, help="how long to take samples for")
    add("--flops", type=float, metavar="N", help="operations in one launch, for a rate")
    add("--bytes", type=float, metavar="N", help="bytes moved in one launch, for a rate")


def _run(parser: ArgumentParser) -> None:
    _code(parser, _LAUNCH_FILES)
    _launch(parser)
    add = parser.add_argument_group("results").add_argument
    _results(add)
    add("--save", action="append", default=[], metavar="NAME=FILE|FOLDER", help="save one output, or all, as .npy")
    add("--chart", type=Path, metavar="FILE.svg", help="save plots of the outputs, and a roofline")


def _results(add: Callable[..., object]) -> None:
    add("--output", dest="outputs", action="append", metavar="NAME", help="return only these arrays or variables")
    add("--sanitize", dest=FIELD + "sanitize", choices=["memory", "race", "sync"], help="run with this checker")
    add("--profile", dest=FIELD + "profile", action="store_true", default=None, help="add Nsight Compute's metrics")


def _tune(parser: ArgumentParser) -> None:
    _code(parser, _LAUNCH_FILES)
    _launch(parser)
    add = parser.add_argument_group("variants").add_argument
    add("--variants", type=Path, metavar="FILE", help="a JSON list of overrides, each combined with the lists")
    add(
        "--where", action="append", metavar="FORMULA", help="keep only these combinations, as in 'TILE * block <= 1024'"
    )
    add("--budget", type=int, metavar="N", help="try at most this many (default: all up to 1,024, or else 300)")
    add(
        "--sweep",
        action="append",
        default=[],
        metavar="NAME=SIZES",
        help="tune for each size, written {NAME} elsewhere",
    )
    add("--chart", type=Path, metavar="FILE.svg", help="save the ranking as a bar chart, and the best's roofline")


def _score(parser: ArgumentParser) -> None:
    add = parser.add_argument
    forms = "a KernelBench file, a LeetGPU challenge's folder, a folder with request.json, or a folder of those"
    add("problem", type=Path, metavar="PROBLEM", help=forms)
    add("candidates", type=Path, nargs="*", default=[], metavar="CANDIDATE", help=".cu and .py files, or folders")
    _client(parser)
    add("--resume", type=Path, metavar="FILE", help="add each score to this file, and reuse those that it has")
    add("--jobs", type=int, default=16, metavar="N", help="candidates in progress at once (default: 16)")
    add("--device", metavar="ID", help="default: the least busy of one model")
    add("--trials", type=int, metavar="N", help="sets of random inputs (default: 5, or request.json's)")
    add("--rtol", type=float, help="relative tolerance, in place of the problem's")
    add("--atol", type=float, help="absolute tolerance, in place of the problem's")
    add("--timeout", type=float, metavar="SECONDS", help="of device time for one launch (default: 10)")
    add("--python-seconds", type=float, default=120, metavar="SECONDS", help="for one file's Python (default: 120)")
    add("--trust", action="store_true", help="run Python unconfined, with your own rights")

"""Writes a command's files, so that a failure leaves the earlier ones of those names as they were."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from launchbay.client import charts
from launchbay.protocol.errors import InvalidRequest

Pieces = Sequence[bytes | memoryview]


def save(files: Mapping[Path, Pieces]) -> None:
    """Each is written beside its place, and none is replaced until all are whole."""
    replacements: dict[Path, Path] = {}
    try:
        for path, pieces in files.items():
            if path.exists() and not path.is_file():  # a pipe or a terminal
                with path.open("wb") as file:
                    file.writelines(pieces)
            else:
                target = path.resolve()
                replacements[target] = target.with_name(f".launchbay-{secrets.token_hex(4)}")
                _write(replacements[target], pieces, like=target)
        for path, temporary in replacements.items():
            temporary.replace(path)
    except OSError as error:
        raise InvalidRequest(f"cannot write {path}: {error.strerror}.") from None
    finally:
        for temporary in replacements.values():
            with contextlib.suppress(OSError):
                temporary.unlink()


def _write(temporary: Path, pieces: Pieces, like: Path) -> None:
    temporary.parent.mkdir(parents=True, exist_ok=True)
    with temporary.open("xb") as file:
        if like.exists():
            if not os.access(like, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            shutil.copymode(like, temporary)
        file.writelines(pieces)
        file.flush()
        os.fsync(file.fileno())  # network file systems report a full disk only now


def check_chart(file: Path | None) -> None:
    if file and file.suffix.lower() != ".svg":
        raise InvalidRequest(f"--chart {file}: a chart is an SVG file, so its name must end in .svg.")


def save_chart(file: Path, pictures: Mapping[str, str]) -> None:
    if not pictures:
        raise InvalidRequest(
            f"--chart {file}: there is nothing to draw. A roofline needs --flops and --bytes, "
            "and a plot needs a returned array that is too long to print."
        )
    save({file: [charts.stacked(list(pictures.values())).encode()]})

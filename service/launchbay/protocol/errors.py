"""One exception class for each error code of the API, and their problem documents (RFC 9457)."""

from typing import Any, ClassVar, Self

ERRORS: dict[str, type["LaunchbayError"]] = {}


class LaunchbayError(Exception):
    """A failed request. The problem document's extra fields are in `extra`, and readable as attributes."""

    code: ClassVar[str] = "internal_error"
    status: ClassVar[int] = 500
    _is_outcome = False

    def __init__(self, detail: str, **extra: Any) -> None:
        super().__init__(detail)
        self.detail = detail
        self.extra = extra

    def __init_subclass__(cls, code: str | None = None, status: int = 422) -> None:
        if code is not None:
            cls.code, cls.status = code, status
            ERRORS[code] = cls

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["extra"][name]
        except KeyError:
            raise AttributeError(name) from None

    def as_outcome(self) -> Self:
        """To stand in the place of a result. It is then false, as a mismatch is, until it is raised."""
        self._is_outcome = True
        return self.with_traceback(None)

    def __bool__(self) -> bool:
        # A raised error must be true: concurrent.futures, for one, takes a false exception for success.
        return not self._is_outcome or self.__traceback__ is not None

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "__traceback__" and self:  # a process pool clears it, and the error must stay true
            self._is_outcome = False
        super().__setattr__(name, value)

    def problem(self) -> dict[str, Any]:
        title = self.code.replace("_", " ").capitalize()
        return {"title": title, "status": self.status, "code": self.code, "detail": self.detail, **self.extra}


def from_problem(problem: dict[str, Any]) -> LaunchbayError:
    """The exception that a problem document describes."""
    extra = {name: value for name, value in problem.items() if name not in ("title", "status", "code", "detail")}
    return ERRORS.get(problem["code"], LaunchbayError)(problem["detail"], **extra)


def blame(error: LaunchbayError, origin: str, step: int | None = None) -> LaunchbayError:
    """Say whose an error is, unless that is said already."""
    if "origin" not in error.extra:
        error.extra["origin"] = origin
        if step is not None:
            error.extra["step"] = step
    return error


class InvalidRequest(LaunchbayError, code="invalid_request"):
    """The request is malformed, or asks for something that is not allowed."""


class VerificationFailed(LaunchbayError, code="verification_failed"):
    """A strict launch gave wrong values. Has `verification`."""


class CompileError(LaunchbayError, code="compile_error"):
    """The code cannot be built or loaded. Has `diagnostics` and `log`."""

    def __init__(self, detail: str, **extra: Any) -> None:
        super().__init__(detail, **{"diagnostics": [], "log": ""} | extra)


class UnknownKernel(LaunchbayError, code="unknown_kernel"):
    """The name matches no kernel, or several. Has `kernels`."""


class ArgumentMismatch(LaunchbayError, code="argument_mismatch"):
    """A value, dtype or count does not suit the parameters. Has `argument` and `signature`."""


class InvalidLaunch(LaunchbayError, code="invalid_launch"):
    """Geometry, shared memory or registers are past the device's limits."""


class OutOfBounds(LaunchbayError, code="out_of_bounds"):
    """The kernel went just outside an array. Has `argument` and `index`."""


class KernelFault(LaunchbayError, code="kernel_fault"):
    """An illegal or misaligned address, a trap, a failed assert, or a misuse of shared memory. Has `stdout`."""


class SanitizerError(LaunchbayError, code="sanitizer_error"):
    """The checks that `sanitize` asked for found errors. Has `findings`."""


class LauncherFailed(LaunchbayError, code="launcher_failed"):
    """A launcher failed a check, exited, threw or passed a limit. Has `file`, `line` and `stdout`."""


class Timeout(LaunchbayError, code="timeout"):
    """The launch ran past its `timeout`."""


class OutOfMemory(LaunchbayError, code="out_of_memory"):
    """The arrays do not fit on the device."""


class Unsupported(LaunchbayError, code="unsupported"):
    """This device or installation cannot do what was asked."""


class UnknownModule(LaunchbayError, code="unknown_module", status=404):
    """No such module: send the code again."""


class UnknownBuffer(LaunchbayError, code="unknown_buffer", status=404):
    """No such stored array."""


class UnknownDevice(LaunchbayError, code="unknown_device", status=404):
    """No such device."""


class NotFound(LaunchbayError, code="not_found", status=404):
    """No such route."""


class MethodNotAllowed(LaunchbayError, code="method_not_allowed", status=405):
    """The route does not take this method."""


class Unauthorized(LaunchbayError, code="unauthorized", status=401):
    """The API key is missing or wrong."""


class Forbidden(LaunchbayError, code="forbidden", status=403):
    """A service without keys was called by another user, machine or site."""


class TooLarge(LaunchbayError, code="too_large", status=413):
    """The request is past a size limit. Has `limit`."""


class StorageFull(LaunchbayError, code="storage_full", status=507):
    """The key's quota or the disk is full. Has `limit`."""


class Busy(LaunchbayError, code="busy", status=429):
    """The queue is full. Nothing ran: try again."""


class Unavailable(LaunchbayError, code="unavailable", status=503):
    """The service cannot run the request at present: try again."""

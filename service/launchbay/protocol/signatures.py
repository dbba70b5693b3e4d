"""What is known of a built module: its kernels, their parameters' types and its variables.

The compiler writes these; binding reads them.
"""

from typing import Literal

from msgspec import Struct

from launchbay.protocol.results import DeviceInfo, Diagnostic, Dim3, Returns


class BaseType(Struct, frozen=True, tag=True):
    """`spelling` is for people: "const float*", "View", ".u64"."""

    spelling: str
    size: int


class Scalar(BaseType, frozen=True):
    """A number of a known dtype: half, bfloat16, float8, complex types and enums too."""

    dtype: str


class Integer(BaseType, frozen=True):
    """A PTX integer, which takes the signed or the unsigned range. With 8 bytes it may be a pointer."""


class Untyped(BaseType, frozen=True):
    """Bytes of which only the size is known. With 8 bytes it may be a pointer."""


class Pointer(BaseType, frozen=True):
    """`dtype` is the pointee's, a vector's or array's component's, or None for void, structs and unknown types.

    `target` is the pointee if that is a pointer. A struct is given only by a build that was asked for `pointees`.
    """

    dtype: str | None
    const: bool
    target: "Type | None" = None


class Repeated(BaseType, frozen=True):
    """A vector type (float4, half2, dim3) or a C array. `size` includes any padding at the end."""

    element: "Type"
    count: int


class Member(Struct, frozen=True):
    name: str
    offset: int
    type: "Type"


class Record(BaseType, frozen=True):
    """A struct, with the members of its bases."""

    members: tuple[Member, ...]


class TensorMapType(BaseType, frozen=True):
    """A CUtensorMap by value."""


class Handle(BaseType, frozen=True):
    """A texture or surface object, which no request can supply."""


class TensorType(BaseType, frozen=True):
    """A launcher's torch::Tensor."""


class ListType(BaseType, frozen=True):
    """A launcher's std::vector or ArrayRef."""

    element: "Type"


class OptionalType(BaseType, frozen=True):
    inner: "Type"


Type = (
    Scalar
    | Integer
    | Untyped
    | Pointer
    | Repeated
    | Record
    | TensorMapType
    | Handle
    | TensorType
    | ListType
    | OptionalType
)


class Param(Struct, frozen=True):
    """`name` is the declared one, or arg0, arg1, ... by position."""

    name: str
    type: Type


class KernelSignature(Struct, frozen=True):
    name: str  # qualified, with template arguments
    symbol: str
    params: tuple[Param, ...]
    registers: int
    shared_bytes: int  # static, as the driver counts it
    local_bytes: int
    dynamic_shared: bool = False  # known to use dynamic shared memory
    blank_constants: tuple[str, ...] = ()  # symbols that it reads, and that only host code would have set
    required_block: Dim3 | None = None  # .reqntid
    max_threads: int | None = None  # .maxntid
    required_cluster: Dim3 | None = None  # .reqnctapercluster

    @property
    def signature(self) -> str:
        return f"{self.name}({', '.join(f'{param.type.spelling} {param.name}' for param in self.params)})"


class EntrySignature(Struct, frozen=True):
    """A launcher. The symbol of `function` is that of a kernel that calls it."""

    function: KernelSignature
    returns: Returns
    number_dtype: str | None = None
    default: bool = False

    @property
    def returns_tensors(self) -> bool:
        return self.returns in ("tensor", "tensors")


class VariableSignature(Struct, frozen=True):
    name: str
    symbol: str
    space: Literal["constant", "device"]
    type: Type


class LaunchSite(Struct, frozen=True):
    """A `<<<>>>` of the source. Its sizes are integer expressions, in which `_2` is the kernel's third argument.

    One that is not known is "".
    """

    kernel: str
    function: str
    line: int
    grid: tuple[str, str, str]
    block: tuple[str, str, str]
    shared_bytes: str

    def launches(self, kernel: KernelSignature) -> bool:
        return f"::{kernel.name.partition('<')[0]}".endswith(f"::{self.kernel}")


class Artifact(Struct, frozen=True):
    """A module built for one architecture."""

    id: str  # differs whenever `image` may: workers cache loaded modules by it
    module: str  # the public module id
    arch: str
    options: tuple[str, ...]
    log: str
    diagnostics: tuple[Diagnostic, ...]  # those of severity "warning" with no line become a launch's warnings
    kernels: tuple[KernelSignature, ...]
    templates: tuple[str, ...]
    variables: tuple[VariableSignature, ...]
    instances: dict[str, str]  # template instances as they were asked for, to their symbols
    stateful: bool  # has writable variables (function statics too), so every run needs it loaded afresh
    allocates: bool  # calls device malloc or new, whose leaks outlive a launch
    ptx: str | None
    image: bytes | None  # the cubin for `arch`; None where a binary holds no code that suits it
    sites: tuple[LaunchSite, ...] = ()

    def image_for(self, device: DeviceInfo) -> bytes:
        """What the device loads."""
        return (self.ptx or "").encode() if device.backend == "cpu" else self.image or b""

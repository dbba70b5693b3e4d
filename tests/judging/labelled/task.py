"""What test_verdicts.py's kernels are written with."""

from dataclasses import dataclass, field

from launchbay import random

_NARROW = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n#include <cuda_fp8.h>\n"
_HELPERS = """
#define FOR(j, n) for (int j = 0; j < (n); j++)
__device__ inline float warp_sum(float s) {
    for (int d = 16; d; d /= 2) s += __shfl_xor_sync(~0u, s, d);
    return s;
}
"""


def normal(shape, std=1.0, mean=0.0, dtype=None):
    return random(shape, dtype, distribution="normal", std=std, mean=mean)


@dataclass
class Task:
    """Kernels that should all do what `reference` does. In each body, `i` is the thread's number.

    `kernel` is right. So are the others in `right`, and those in `wrong` are not. Each of these is a body of its own,
    or a pair: a piece of `kernel`, and what replaces it.
    """

    name: str
    params: str
    args: list
    threads: int
    reference: str
    kernel: str
    right: dict = field(default_factory=dict)
    wrong: dict = field(default_factory=dict)
    reference_params: str | None = None
    gpu_only: bool = False  # too large for the CPU device

    def bodies(self):
        """Each kernel's label, whether it is right, and its body."""
        yield "plain", True, self.kernel
        for is_right, changes in ((True, self.right), (False, self.wrong)):
            for label, change in changes.items():
                assert isinstance(change, str) or change[0] in self.kernel, (self.name, label)
                yield label, is_right, change if isinstance(change, str) else self.kernel.replace(*change)

    def source(self):
        """One module, with `exact` and with `k0`, `k1`, ... in the order of `bodies`."""
        kernels = [("exact", self.reference_params or self.params, self.reference)]
        kernels += [(f"k{number}", self.params, body) for number, (*_, body) in enumerate(self.bodies())]
        text = "\n".join(
            f"__global__ void {name}({params}) {{ int i = blockIdx.x * blockDim.x + threadIdx.x; {body} }}"
            for name, params, body in kernels
        )
        return _NARROW * ("half" in text or "__nv_" in text) + _HELPERS + text

    def seeded(self, seed):
        return [
            each | {"random": each["random"] | {"seed": 100 * seed + place}}
            if isinstance(each, dict) and "random" in each
            else each
            for place, each in enumerate(self.args)
        ]

"""A kernel that reads memory it never wrote finds nothing of another key's.

One kernel both leaves and seeks a marker in each kind of memory, so both use the same addresses. A seeker is given
the marker's complement, so that its own arguments hold no copy.
"""

import pytest

from harness import Server, problem, wait_for

pytestmark = pytest.mark.gpu

SOURCE = r"""
constexpr size_t PAGE = 2 << 20;
__device__ void visit(volatile unsigned* word, unsigned value, bool leave, unsigned* found) {
    if (leave) *word = value;
    else if (~*word == value) atomicAdd(found, 1);
}
__global__ void in_shared(unsigned* found, unsigned value, bool leave) {
    extern __shared__ unsigned words[];
    for (int i = threadIdx.x; i < 12 * 1024; i += blockDim.x) visit(words + i, value, leave, found);
}
__global__ void in_local(unsigned* found, unsigned value, bool leave) {
    unsigned words[128];
    size_t start = __cvta_generic_to_local(words);
    for (int i = 0; i < 128; i++) {
        size_t address = start + 4 * ((i + threadIdx.x) % 128);
        unsigned word = 0;
        if (leave) asm volatile("st.local.u32 [%0], %1;" :: "l"(address), "r"(value) : "memory");
        else asm volatile("ld.local.u32 %0, [%1];" : "=r"(word) : "l"(address) : "memory");
        if (!leave && ~word == value) atomicAdd(found, 1);
    }
}
// The driver maps whole pages, so all of the page that an array ends in can be read.
__global__ void past_the_end(unsigned* found, unsigned* array, long long n, unsigned value) {
    unsigned* page = (unsigned*)((size_t)(array + n - 1) / PAGE * PAGE);
    for (size_t i = threadIdx.x; i < PAGE / 4; i += blockDim.x) visit(page + i, value, false, found);
}
__global__ void at_address(unsigned* found, unsigned long long address, unsigned value) {
    visit((unsigned*)address + threadIdx.x, value, false, found);
}
__global__ void address_of(unsigned* array, unsigned long long* address) { *address = (size_t)array; }
"""
# Code that calls malloc costs its worker, so it is a module of its own.
HEAP_SOURCE = (
    SOURCE
    + r"""
__global__ void in_heap(unsigned* found, unsigned value, bool leave) {
    if (blockIdx.x || threadIdx.x) return;
    unsigned* words = (unsigned*)malloc(64 << 10);
    for (int i = 0; words && i < 16 << 10; i++) visit(words + i, value, leave, found);
    free(words);
}
"""
)
MARKER, CONTROL = 0x5EC2E7A1, 0x0C0FFEE5
FOUND = {"found": {"dtype": "uint32", "shape": [1]}}


@pytest.fixture(scope="module")
def keys():
    with Server("--devices", "cuda:0", env={"LAUNCHBAY_KEYS": "victim,seeker"}, key="victim") as victim:
        seeker = victim.caller("seeker")
        for caller in (victim, seeker):
            caller.launch(source=SOURCE, arrays=FOUND, **step("in_shared", 0, leave=True))
        yield victim, seeker


def sought(marker):
    return ~marker & 0xFFFFFFFF


def step(kernel, marker, *, leave):
    args = {"value": marker if leave else sought(marker), "leave": leave}
    return {"kernel": kernel, "grid": 2048, "block": 256, "shared_bytes": 48 << 10, "args": args}


def count(caller, arrays=FOUND, source=SOURCE, **request):
    return caller.output("found", source=source, arrays=arrays, outputs=["found"], **request)[0]


def fill(victim, elements):
    """The address of an array full of the marker, which stays in the worker's memory pool."""
    args = {"array": {"shape": [elements], "fill": MARKER}, "address": {"shape": [1]}}
    return victim.output("address", source=SOURCE, kernel="address_of", threads=1, args=args, outputs=["address"])[0]


def seek_past(seeker, marker, elements, content=0):
    arrays = FOUND | {"array": {"dtype": "uint32", "shape": [elements], "fill": content}}
    args = {"n": elements, "value": sought(marker)}
    return count(seeker, arrays, kernel="past_the_end", grid=1, block=1024, args=args)


@pytest.mark.parametrize(("kernel", "rounds"), [("in_shared", 10), ("in_local", 10), ("in_heap", 1)])
def test_uninitialised_memory_holds_nothing_of_another_key(keys, kernel, rounds):
    victim, seeker = keys
    source = HEAP_SOURCE if kernel == "in_heap" else SOURCE
    for _ in range(rounds):
        count(victim, source=source, **step(kernel, MARKER, leave=True))
        assert count(seeker, source=source, **step(kernel, MARKER, leave=False)) == 0
    control = count(
        seeker, source=source, steps=[step(kernel, CONTROL, leave=True), step(kernel, CONTROL, leave=False)]
    )
    assert control > 0, "the seeker does not even find what its own key left"


def test_memory_past_an_array_holds_nothing_of_another_key(keys):
    victim, seeker = keys
    sizes = [16, 1 << 16, *((pages << 19) + 16 for pages in (1, 3, 8, 21, 64))]
    for elements in (1 << 16, 1 << 26):
        fill(victim, elements)
    assert [seek_past(seeker, MARKER, elements) for elements in sizes] == [0] * len(sizes)

    workers = set(victim.workers())
    for worker in workers:
        worker.kill()  # the victim's pages go back to the driver, which may hand them to the seeker
    wait_for(lambda: workers.isdisjoint(victim.workers()))
    assert [seek_past(seeker, MARKER, (pages << 19) + 16) for pages in (65, 130, 260)] == [0] * 3

    seek_past(seeker, MARKER, 1 << 28, content=CONTROL)
    control = seek_past(seeker, CONTROL, (400 << 19) + 16)
    assert control > 0, "the seeker does not even find what its own key left"


def test_another_keys_address_leads_nowhere(keys):
    victim, seeker = keys
    address = fill(victim, 1 << 22) + (8 << 20)
    request = {"kernel": "at_address", "threads": 256, "args": {"address": address, "value": sought(MARKER)}}
    assert count(victim, **request) == 256, "the victim's own worker no longer holds the marker"
    reply = seeker.http.post("/launch", json={"source": SOURCE, "arrays": FOUND, **request})
    if reply.status_code == 200:
        assert reply.json()["outputs"]["found"]["data"] == [0]
    else:
        problem(reply, "kernel_fault")

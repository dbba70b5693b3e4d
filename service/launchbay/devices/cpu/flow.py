"""Orders basic blocks so that always running the earliest one brings diverged threads back together.

Every block comes after those that lead to it, and a loop is kept in one piece. It ends in a latch, which all its
backward branches go through, so that threads finish each turn together.
"""

from collections.abc import Iterator

from launchbay.devices.cpu.state import BasicBlock, Group
from launchbay.devices.cpu.synchronization import poll
from launchbay.protocol.errors import Unsupported

_MAX_NESTING = 100


def order_blocks(entry: BasicBlock, blocks: list[BasicBlock]) -> list[BasicBlock]:
    """The blocks that `entry` leads to, with latches added, and each one's `order` set."""
    ordered = _arrange(entry, set(blocks), 0)
    for order, block in enumerate(ordered):
        block.order = order
    return ordered


def _arrange(root: BasicBlock, inside: set[BasicBlock], nesting: int) -> list[BasicBlock]:
    ordered: list[BasicBlock] = []
    for component in reversed(_components(root, inside)):
        header = component[0]
        if len(component) == 1 and header not in header.exits:
            ordered.append(header)
            continue
        latch = _latch(header, any(block.polls for block in component))
        for block in component:
            block.exits[:] = [latch if target is header else target for target in block.exits]
        if nesting == _MAX_NESTING:
            raise Unsupported(f"the CPU device cannot run loops nested more than {_MAX_NESTING} deep")
        ordered += [*_arrange(header, set(component), nesting + 1), latch]
    return ordered


def _latch(header: BasicBlock, polls: bool) -> BasicBlock:
    def repeat(group: Group) -> BasicBlock | None:
        if trial := group.batch.grid.trial:
            trial.count_turn()
        return poll(group, header) if polls else header

    return BasicBlock(steps=[repeat], exits=[header])


def _components(root: BasicBlock, inside: set[BasicBlock]) -> list[list[BasicBlock]]:
    """Tarjan's strongly connected components, last first. Each starts with the block that it was entered by."""
    components: list[list[BasicBlock]] = []
    stack: list[BasicBlock] = []
    position: dict[BasicBlock, int] = {}
    lowest: dict[BasicBlock, int] = {}  # only of blocks that are on the stack
    path: list[tuple[BasicBlock | None, Iterator[BasicBlock]]] = [(None, iter([root]))]
    while path:
        block, targets = path[-1]
        for target in targets:
            if target in inside and target not in position:
                position[target] = lowest[target] = len(stack)
                stack.append(target)
                path.append((target, reversed(target.exits)))
                break
            if block is not None and target in lowest:
                lowest[block] = min(lowest[block], position[target])
        else:
            path.pop()
            if block is None:
                continue
            parent = path[-1][0]
            if lowest[block] == position[block]:
                components.append(stack[position[block] :])
                del stack[position[block] :]
                for member in components[-1]:
                    del lowest[member]
            elif parent is not None:
                lowest[parent] = min(lowest[parent], lowest[block])
    return components

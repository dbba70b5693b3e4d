"""Reading a `<<<>>>` from the text either gives what running its launcher gives, or gives nothing."""

import random

from launchbay import zeros
from launchbay.compiler.site_geometry import evaluate_dim3
from launchbay.compiler.source.interface.launch_sites import find_sites
from launchbay.compiler.source.parsing.parsed_source import ParsedSource
from launchers.kit import solve

BEFORE = "#define SUM 3 + 5\n#define TILE (2 * 8)\nconstexpr int WIDE = 64;\n"
STATEMENTS = [
    "a += 1;",
    "a = 9;",
    "++b;",
    "g.x = 2;",
    "int* p = &a; *p = 7;",
    "int& r = b; r = 5;",
    "std::swap(a, b);",
    "{ int a = 2; }",
]


def expression(draw, names, depth=2):
    if not depth or draw.random() < 0.3:
        return draw.choice([*names, "n", "SUM", "TILE", "WIDE", "7", "010", "32u", "sizeof(float)"])
    left, right = (expression(draw, names, depth - 1) for _ in "lr")
    return draw.choice(
        [f"{left} + {right}", f"({left}) * {right} % 50 + 1", f"({left} + TILE - 1) / TILE", f"{left} * {right}"]
    )


def test_a_geometry_that_is_read_is_the_one_that_is_recorded(cpu):
    draw, bodies = random.Random(0), []
    for _ in range(60):
        a, b, x, y = (expression(draw, names) for names in ([], ["a"], ["a", "b"], ["b"]))
        change = draw.choice(STATEMENTS + [""] * 8)
        bodies.append(f"int a = {a}, b = {b}; dim3 g({x}, ({y}) % 9 + 1); {change} relu<<<g, 1>>>(x, y, n);")
    source = solve("".join(f"{{ {body} }}\n" for body in bodies), BEFORE)
    recorded = cpu.record(source=source, args=[zeros(1), zeros(1), 11]).launches
    known = 0
    for body, launch in zip(bodies, recorded, strict=True):
        (site,) = find_sites(ParsedSource(solve(body, BEFORE), {}, {}))
        grid = evaluate_dim3(site.grid, {"_2": 11})
        assert grid in (None, launch.grid), body
        known += grid is not None
    assert known >= 5


def test_any_text_can_be_read():
    draw = random.Random(1)
    pieces = ["<<<", ">>>", "(", ")", "{", "}", ",", ";", "dim3 ", "int ", "a", "=", "relu", ".x", " ", "1", "/", "0"]
    for _ in range(300):
        body = "".join(draw.choices(pieces, k=draw.randint(1, 12)))
        for site in find_sites(ParsedSource(solve(f"{body}; relu<<<{body}>>>({body});"), {}, {})):
            evaluate_dim3(site.grid, {})

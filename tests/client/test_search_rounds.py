"""How a search sends its rounds. Timing needs a GPU, so a stand-in answers POST /tune with times of the test's own."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import pytest

from cli.test_commands import run
from launchbay import InvalidRequest, LaunchbayWarning, Unavailable
from launchbay.protocol.results import Benchmark, TuneResult, Variant, rank

SEARCH = {"source": "", "expect": {}, "space": {"A": range(20), "B": range(20)}}
REFUSAL = InvalidRequest("no such argument.").problem()


class Tune(BaseHTTPRequestHandler):
    def do_POST(self):
        variants = json.loads(self.rfile.read(int(self.headers["content-length"])))["variants"]
        with self.server.changed:
            number = len(self.server.rounds)
            self.server.rounds.append(variants)
            self.server.changed.notify_all()
        self.send_response(200)
        self.end_headers()
        done = []
        with contextlib.suppress(OSError):
            for index, settings in enumerate(variants):
                time = self.server.time_of(number, index, {name: int(v) for name, v in settings["defines"].items()})
                if isinstance(time, Unavailable):
                    return self.line(time.problem())
                timed = time and Benchmark(time, time, time, 0, 7, "cold", 1)
                done.append(Variant(index, settings, "ok" if time else REFUSAL["code"], timed))
                done[-1].error = None if time else REFUSAL
                self.line(done[-1])
            passed = any(each.benchmark for each in done)
            self.line(TuneResult(*rank(done), [], 1, {"x": number}) if passed else REFUSAL)

    def line(self, content):
        self.wfile.write(msgspec.json.encode(content) + b"\n")

    def log_message(self, *_):
        pass


@pytest.fixture
def stand_in(connect):
    with ThreadingHTTPServer(("127.0.0.1", 0), Tune) as server:
        server.rounds, server.changed = [], threading.Condition()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        with connect(f"http://127.0.0.1:{server.server_port}") as server.client:
            yield server
        server.shutdown()


def bowl(defines):
    return 1 + (defines["A"] - 13) ** 2 + (defines["B"] - 4) ** 2 / 3


def test_a_slow_variant_holds_up_no_later_round(stand_in):
    def time_of(number, index, defines):
        if (number, index) == (0, 3):
            with stand_in.changed:
                assert stand_in.changed.wait_for(lambda: len(stand_in.rounds) == 10, 60)
        return bowl(defines)

    stand_in.time_of, seen = time_of, []
    tuning = stand_in.client.tune(**SEARCH, budget=40, on_variant=lambda _: seen.append(threading.current_thread()))
    assert seen == [threading.current_thread()] * 40 and len({each.index for each in tuning.variants}) == 40
    for each in tuning.variants:
        defines = each.settings["defines"]
        assert each.index == 20 * defines["A"] + defines["B"] and each.benchmark.median_us == bowl(defines)
    winners_round = [each["defines"] for each in stand_in.rounds[tuning.seeds["x"]]]
    assert tuning.best.settings["defines"] in [{name: int(v) for name, v in each.items()} for each in winners_round]


def test_only_a_mistake_of_every_round_ends_the_search(stand_in):
    stand_in.time_of = lambda number, _, defines: None if number == 0 else bowl(defines)
    tuning = stand_in.client.tune(**SEARCH, budget=5)
    assert [each.status for each in tuning.variants] == ["ok"] * 4 + ["invalid_request"]
    stand_in.time_of = lambda *_: None
    with pytest.raises(InvalidRequest, match="no such argument"):
        stand_in.client.tune(**SEARCH, budget=5)


def test_an_error_of_one_round_ends_the_search(stand_in):
    stand_in.time_of = lambda number, _, defines: Unavailable("the device failed.") if number else bowl(defines)
    with pytest.raises(Unavailable, match="the device failed"):
        stand_in.client.tune(**SEARCH, budget=100)
    assert len(stand_in.rounds) < 10


def test_a_space_beyond_one_request_is_tried_in_full(stand_in):
    stand_in.time_of = lambda _, __, defines: bowl(defines)
    tuning = stand_in.client.tune(**SEARCH | {"space": {"A": range(50), "B": range(30)}}, budget=5000)
    assert sorted(map(len, stand_in.rounds)) == [476, 1024] and tuning.best.settings == {"defines": {"A": 13, "B": 4}}
    assert sorted(each.index for each in tuning.variants) == list(range(1500))


def test_a_sweep_takes_constants_and_iterators(stand_in):
    stand_in.time_of = lambda _, __, defines: bowl(defines)
    variants = ({"defines": {"A": a, "B": 4}} for a in (12, 13))
    fields = {"source": "", "expect": {}, "variants": variants, "space": None, "constants": {"unit": 8}}
    sweep = stand_in.client.sweep({"n": iter([16, 32])}, **fields, grid="n // unit")
    assert [tuning.best.settings for _, tuning in sweep] == [{"defines": {"A": 13, "B": 4}, "grid": n} for n in (2, 4)]
    with pytest.raises(InvalidRequest, match='a list for "n"'):
        stand_in.client.sweep({"n": 16}, **SEARCH)


def test_the_command_varies_a_macro_that_has_the_name_of_a_field_or_an_argument(stand_in, tmp_path):
    stand_in.time_of = lambda *_: 1
    (tmp_path / "k.cu").write_text("")
    words = f"tune {tmp_path}/k.cu -D block=1,2 -D n=3,4 --where 'block + n < 6' --grid '2 * block' n=9 --expect y=[1]"
    run(words, LAUNCHBAY_URL=f"http://127.0.0.1:{stand_in.server_port}")
    assert stand_in.rounds == [
        [{"defines": {"block": block, "n": n}, "grid": 2 * int(block)} for block, n in ("13", "14", "23")]
    ]


def test_a_search_that_is_refused_at_once_prints_only_its_cause(cpu_server, tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k(int* y) {}")
    words = f"tune {tmp_path}/k.cu -D A=1,2,3 --budget 2 --threads 1 y=[1] --expect y=[1]"
    (line,) = run(words, 2, LAUNCHBAY_URL=cpu_server.url).splitlines()
    assert "needs a GPU" in line


def test_a_macro_that_cannot_change_the_code_is_named(stand_in):
    stand_in.time_of = lambda *_: 1
    source = "#ifndef A\n#define A 1\n#endif\n/*\n#define A 2\n*/\n#define FIXED 4\nint x = A + ITEMS;"
    search = {"source": source, "headers": {"b.h": "B"}, "expect": {}}
    with pytest.raises(InvalidRequest, match="its own #define FIXED"):
        stand_in.client.tune(**search, space={"A": [1, 2], "FIXED": [1, 2]})
    assert not stand_in.rounds
    with pytest.warns(LaunchbayWarning, match="unused_setting"):
        tuning = stand_in.client.tune(**search, space=dict.fromkeys(["A", "B", "ITEM", "WAVES"], (1, 2)), grid="WAVES")
    assert [warning.message.split()[0] for warning in tuning.warnings] == ['"ITEM"']


def test_formulas_see_the_settings_of_listed_variants(stand_in):
    stand_in.time_of = lambda *_: 1
    variants = [{"block": block, "defines": {"A": a}} for block, a in ((32, 1), (64, 2), (64, 4))]
    launch = {
        "source": "",
        "expect": {},
        "block": 256,
        "defines": {"A": 1},
        "args": {"n": {"dtype": "int32", "value": 256}},
    }
    stand_in.client.tune(**launch, variants=variants, where="A < 4", grid="n // (block * A)")
    assert [variant["grid"] for variant in stand_in.rounds[0]] == [8, 2]


def test_a_sweep_that_fails_tells_what_it_had_found(stand_in, tmp_path):
    stand_in.time_of = lambda _, __, defines: 100 - defines["A"]
    with pytest.raises(InvalidRequest, match=r"(?s)At n=1, after.*n=16 +A=4"):
        stand_in.client.sweep({"n": [16, 1]}, source="", expect={}, space={"A": [2, 4]}, where="A <= n")
    (tmp_path / "k.cu").write_text("")
    words = f"tune {tmp_path}/k.cu -D A=2,4 --sweep n=16,1 --where 'A <= {{n}}' --expect y=[1]"
    output = " ".join(run(words, 2, LAUNCHBAY_URL=f"http://127.0.0.1:{stand_in.server_port}").split())
    assert "n=16 A=4 96.00 us stopped at n=1" in output and "the space is empty" in output


@pytest.mark.parametrize("option", ["--threads 1,024", "-D N=256,1,000,000", "--sweep n=10,000 n={n}"])
def test_grouped_digits_are_not_taken_for_a_list(cpu_server, tmp_path, option):
    (tmp_path / "k.cu").write_text("")
    assert "One number is written" in run(f"tune {tmp_path}/k.cu -D A=1,2 {option}", 2, LAUNCHBAY_URL=cpu_server.url)

import os

import pytest

from store.store_kit import ANN, BOB, open_store, partial_files, run_together

NAME = "f" * 32


def module(number):
    return f"{number:032x}"


def fill(store, owner, numbers):
    """Modules of 20,480 bytes on disk each, last used in the order of their numbers."""
    for number in numbers:
        store.modules.save_code(owner, module(number), b"code")
        store.modules.save_artifact(owner, module(number), NAME, bytes(10_000))
        os.utime(store.path / "modules" / owner / module(number), (number, number))


def kept(store, owner):
    return [number for number in range(100) if store.modules.has(owner, module(number))]


def test_round_trip_by_key_until_deleted(tmp_path):
    fill(open_store(tmp_path), ANN, [1])
    modules = open_store(tmp_path).modules
    assert modules.load_code(ANN, module(1)) == b"code"
    assert modules.load_artifact(ANN, module(1), NAME) == bytes(10_000)
    assert modules.load_code(BOB, module(1)) is None
    assert not modules.delete(BOB, module(1))
    assert modules.delete(ANN, module(1))
    assert modules.load_artifact(ANN, module(1), NAME) is None
    with pytest.raises(FileNotFoundError):
        modules.save_artifact(ANN, module(1), NAME, b"late")
    assert partial_files(open_store(tmp_path)) == list((tmp_path / "modules" / ANN).iterdir()) == []


@pytest.mark.parametrize(("owner", "name"), [(ANN, "../x"), (ANN, ""), ("..", module(1)), ("", module(1))])
def test_only_ids_reach_a_path(tmp_path, owner, name):
    with pytest.raises(ValueError, match="id"):
        open_store(tmp_path).modules.delete(owner, name)


def test_a_damaged_or_misplaced_file_is_a_miss(tmp_path):
    store = open_store(tmp_path)
    fill(store, ANN, [1, 2])
    path, another = (tmp_path / "modules" / ANN / module(number) / "code" for number in (1, 2))
    whole = path.read_bytes()
    for damaged in (b"", whole[:-1], whole[:-1] + b"?", another.read_bytes()):
        path.write_bytes(damaged)
        assert store.modules.load_code(ANN, module(1)) is None
    store.modules.save_code(ANN, module(1), b"code")
    assert path.read_bytes() == whole


def test_the_least_recently_used_go_first(tmp_path):
    store = open_store(tmp_path, module_cache_bytes=10 * 20_480)
    fill(store, ANN, range(10))
    store.modules.trim()
    assert kept(store, ANN) == list(range(10)) and not store.modules.needs_trim
    store.modules.touch(ANN, module(0))
    fill(store, ANN, [10])
    assert store.modules.needs_trim
    store.modules.trim()
    assert kept(store, ANN) == [0, *range(3, 11)]


def test_a_busy_key_evicts_its_own_modules(tmp_path):
    store = open_store(tmp_path, module_cache_bytes=10 * 20_480)
    fill(store, BOB, range(3))
    fill(store, ANN, range(10, 40))
    store.modules.trim()
    assert (kept(store, BOB), kept(store, ANN)) == ([0, 1, 2], list(range(34, 40)))


def test_nodes_write_read_delete_and_evict_at_once(tmp_path):
    script = """
        import random
        modules, chance = open_store(module_cache_bytes=100_000).modules, random.Random(sys.argv[2])
        for _ in range(400):
            name = f"{chance.randrange(10):032x}"
            content = name.encode() * 300
            try:
                modules.save_code(ANN, name, content)
                modules.save_artifact(ANN, name, name, content)
            except FileNotFoundError:
                pass
            for found in (modules.load_code(ANN, name), modules.load_artifact(ANN, name, name)):
                print("missing" if found is None else found == content)
            if chance.random() < 0.2:
                modules.delete(ANN, name)
            modules.trim()
    """
    assert set("".join(run_together(tmp_path, script, 3)).split()) - {"missing"} == {"True"}

import pytest

from launchbay.protocol.code import Code
from launchbay.store import StoreError
from store.store_kit import ANN, open_store, put, read, run_together


def test_nodes_that_start_together_agree_on_one_key(tmp_path):
    (key,) = set(run_together(tmp_path / "new" / "data", "print(open_store().default_key())", 4))
    assert len(key.strip()) >= 32
    assert open_store(tmp_path / "new" / "data").default_key() == key.strip() != open_store(tmp_path).default_key()


def test_everything_is_private(tmp_path):
    store = open_store(tmp_path / "data")
    store.default_key()
    put(store, b"abc")
    store.modules.save_code(ANN, "0" * 32, b"code")
    assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")} == {0o600, 0o700}


@pytest.mark.parametrize("text", [b"2\n", b"", b"\xff"])
def test_another_format_is_refused_and_left_alone(tmp_path, text):
    (tmp_path / "format").write_bytes(text)
    with pytest.raises(StoreError, match="reads format 1"):
        open_store(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["format"]


def test_an_unusable_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match=str(tmp_path)):
        open_store(tmp_path / "file" / "data")


def test_an_empty_key_is_not_accepted(tmp_path):
    (tmp_path / "key").write_text("\n")
    with pytest.raises(StoreError, match="empty"):
        open_store(tmp_path).default_key()


def test_a_folder_of_format_1_still_opens(tmp_path):
    """These bytes are what users' folders hold. A later release must read them, so never edit them."""
    buffer, module = "b0aa288c3260d7bd844af4c8d8babae9", "c91b694d9e2c5cb3b64dcbe2614d4822"
    code = b"\x81\xa6source\xb6__global__ void k() {}"
    header = b'{"dtype":"int16","shape":[1,2]}'.ljust(4080)
    files = {
        "format": b"1\n",
        "key": b"kept-key\n",
        f"buffers/{ANN}/{buffer}": bytes.fromhex("1bb48ceaceae858a2a3ba12dfe26fa5b") + header + b"\1\0\2\0",
        f"modules/{ANN}/{module}/code": bytes.fromhex("8659bfb16b2d8bc0b7df8e23a01a4fa9") + code,
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    store = open_store(tmp_path)
    assert store.default_key() == "kept-key"
    assert read(store, buffer) == b"\1\0\2\0"
    assert store.buffers.stat(ANN, buffer) == store.buffers.put(ANN, "int16", (1, 2), b"\1\0\2\0")
    assert store.modules.load_code(ANN, module) == code
    assert Code(source="__global__ void k() {}").id == module

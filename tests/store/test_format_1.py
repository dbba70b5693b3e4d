"""A data folder that release 0.1.0 wrote is still served whole.

`format_1/data` is as that release left it, less the cached build of the service's own kernels. It must never be
written again. `contents.json` lists the buffers that it was sent, and a launch that it verified for each module.
"""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from harness import DEVICES, Server
from launchbay.protocol.dtypes import DTYPES

FOLDER = Path(__file__).with_name("format_1")
CONTENTS = json.loads((FOLDER / "contents.json").read_text())


@pytest.fixture(scope="module", params=DEVICES)
def upgraded(request, tmp_path_factory):
    """Beyond loopback and with no key configured, a server takes the key in its folder."""
    folder = shutil.copytree(FOLDER / "data", tmp_path_factory.mktemp("upgraded") / "data")
    arguments = "--host", "0.0.0.0", "--devices", request.param, "--data-dir", folder
    with Server(*arguments, env={"LAUNCHBAY_LINGER_SECONDS": "0"}, key=(folder / "key").read_text().strip()) as server:
        yield server


def test_every_buffer_is_listed_and_returned(upgraded):
    listed = upgraded.http.get("/buffers").json()["buffers"]
    assert {each["id"]: (each["dtype"], each["shape"]) for each in listed} == {
        id: (sent["dtype"], sent["shape"]) for id, sent in CONTENTS["buffers"].items()
    }
    for id, sent in CONTENTS["buffers"].items():
        dtype = "float32" if sent["dtype"] == "complex64" else DTYPES[sent["dtype"]]
        returned = np.load(io.BytesIO(upgraded.http.get(f"/buffers/{id}").content))
        assert (list(returned.shape), returned.tobytes()) == (sent["shape"], np.array(sent["data"], dtype).tobytes())
        assert upgraded.post("/buffers", **sent)["id"] == id


def test_every_module_launches_by_its_id(upgraded):
    launches = CONTENTS["launches"].values()
    assert {launch["module"] for launch in launches} == {path.name for path in FOLDER.glob("data/modules/*/*")}
    for launch in launches:
        assert upgraded.http.get(f"/kernels/{launch['module']}").json()["module"] == launch["module"]
        reply = upgraded.launch(**launch)
        assert (reply["module"], reply["verification"]["passed"]) == (launch["module"], True)

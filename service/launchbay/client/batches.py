"""`map`: gathers any number of launches into requests to POST /launches, and reads their results."""

import time
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import msgspec

from launchbay.client import calls, operations
from launchbay.client.arrays import Array
from launchbay.client.base import BaseClient, Flow
from launchbay.client.encoding import RequestEncoder, encode_json, request_body
from launchbay.client.errors import ConnectionFailed
from launchbay.client.handles import Kernel, Module
from launchbay.client.results import Result
from launchbay.client.transport import HttpRequest
from launchbay.protocol import safetensors
from launchbay.protocol.errors import Busy, InvalidRequest, LaunchbayError, TooLarge, UnknownModule, from_problem
from launchbay.protocol.results import Notice

Outcome = Result | LaunchbayError
Batch = Flow[list[Outcome]]
Fields = Mapping[str, Any]
IN_FLIGHT = 4  # batches, so that the server has work while others travel
_VALUE_FIELDS = ("args", "arrays", "globals", "expect")
_MOST_LAUNCHES = 256
_MOST_BYTES = 4 << 20
GATHER_SECONDS = 0.05  # a slow iterable's first launches do not wait for its later ones
_BATCH_SECONDS = 0.5


class EncodedLaunch(NamedTuple):
    """A copy of a launch as it was when the iterable gave it, since that may go on to reuse its arrays."""

    request: dict[str, Any]
    text: msgspec.Raw
    arrays: list[tuple[str, Array]]
    modules: set[Module[Any]]
    notices: list[Notice]

    @property
    def size(self) -> int:
        return len(self.text) + sum(array.nbytes for _, array in self.arrays)


def _raise(error: Exception) -> Batch:
    yield from ()
    raise error


class Batcher:
    """Batches grow while they come back quickly, and shrink where launches are slow or their outputs large."""

    def __init__(self, client: BaseClient) -> None:
        self._client = client
        self._size = 4
        self._most = _MOST_LAUNCHES
        self._batch: list[EncodedLaunch | LaunchbayError] = []
        self._bytes = 0
        self._started = 0.0
        self._count = 0

    def batches(self, launches: Iterable[Fields]) -> Iterator[Batch]:
        """If the iterable fails, its error comes in its place: after the results of the launches that it gave."""
        failure = []
        try:
            for fields in launches:
                yield from self._add(fields)
        except Exception as error:
            failure = [_raise(error)]
        yield from (*self.flush(), *failure)

    async def async_batches(self, launches: Iterable[Fields] | AsyncIterable[Fields]) -> AsyncIterator[Batch]:
        failure = []
        try:
            if isinstance(launches, AsyncIterable):
                async for fields in launches:
                    for batch in self._add(fields):
                        yield batch
            else:
                for batch in self.batches(launches):
                    yield batch
        except Exception as error:
            failure = [_raise(error)]
        for batch in (*self.flush(), *failure):
            yield batch

    def _add(self, fields: Fields) -> Iterator[Batch]:
        """The batches that are ready to be sent, now that this launch has come."""
        if (
            isinstance(fields, Mapping)
            and callable(fields.get("reference"))
            and not isinstance(fields["reference"], Kernel)
        ):
            yield from self.flush()
            yield self._run_alone(
                {name: deepcopy(value) if name in _VALUE_FIELDS else value for name, value in fields.items()}
            )
            return
        launch = self._encode(fields)
        size = launch.size if isinstance(launch, EncodedLaunch) else 0
        if self._bytes + size > _MOST_BYTES:
            yield from self.flush()
        now = time.monotonic()
        self._started = self._started if self._batch else now
        self._batch.append(launch)
        self._bytes += size
        if len(self._batch) >= self._size or self._bytes > _MOST_BYTES or now - self._started > GATHER_SECONDS:
            yield from self.flush()

    def flush(self) -> Iterator[Batch]:
        batch, self._batch, self._bytes = self._batch, [], 0
        if batch:
            yield self._run(batch)

    def _encode(self, fields: Fields) -> EncodedLaunch | LaunchbayError:
        self._count += 1
        encoder = RequestEncoder(part_prefix=f"#{self._count}.")
        try:
            request = encoder.nested(fields)
            text = msgspec.Raw(encode_json(request))
        except InvalidRequest as error:
            return error
        arrays = [(name, array.copy()) for name, array in encoder.arrays]
        return EncodedLaunch(request, text, arrays, encoder.modules, encoder.repacked(request))

    def _run_alone(self, fields: Fields) -> Batch:
        """For a launch whose reference must be recorded, which takes requests of its own."""
        try:
            return [(yield from calls.launch(self._client, **fields))]
        except ConnectionFailed:
            raise
        except LaunchbayError as error:
            return [error.as_outcome()]

    def _run(self, batch: list[EncodedLaunch | LaunchbayError]) -> Flow[list[Outcome]]:
        started = time.monotonic()
        outcomes = yield from self._send([each for each in batch if isinstance(each, EncodedLaunch)])
        quick = time.monotonic() - started < _BATCH_SECONDS
        self._size = min(2 * self._size, self._most) if quick else max(1, len(batch) // 2)
        in_order = iter(outcomes)
        merged = (next(in_order) if isinstance(each, EncodedLaunch) else each for each in batch)
        return [each.as_outcome() if isinstance(each, LaunchbayError) else each for each in merged]

    def _send(self, launches: list[EncodedLaunch]) -> Flow[list[Outcome]]:
        """A launch that did not run, for want of room or of its module, is sent again."""
        outcomes = yield from self._post(launches)
        deadline = time.monotonic() + self._client.retry_seconds
        for index, launch in enumerate(launches):
            if isinstance(outcomes[index], UnknownModule) and launch.modules:
                for module in launch.modules:
                    yield from operations.describe(self._client, module.code)
                (outcomes[index],) = yield from self._post([launch])
            while isinstance(outcomes[index], Busy) and time.monotonic() < deadline:
                yield _BATCH_SECONDS
                (outcomes[index],) = yield from self._post([launch])
            if isinstance(outcome := outcomes[index], LaunchbayError):
                operations.explain(outcome, launch.request)
        return outcomes

    def _post(self, launches: list[EncodedLaunch]) -> Flow[list[Outcome]]:
        if not launches:
            return []
        text = msgspec.json.encode({"launches": [launch.text for launch in launches]})
        body = request_body(text, [array for launch in launches for array in launch.arrays])
        try:
            reply = yield from self._client._request(
                HttpRequest("POST", "/launches", body, safetensors.MEDIA_TYPE, True)
            )
        except (InvalidRequest, TooLarge) as error:  # one of them is past a limit of the whole body
            if len(launches) == 1:
                return [error]
            half = len(launches) // 2
            return (yield from self._post(launches[:half])) + (yield from self._post(launches[half:]))
        self._most = max(1, min(_MOST_LAUNCHES, 4 * _MOST_BYTES * len(launches) // len(reply)))
        outcomes: list[Outcome] = []
        for launch in launches:
            contents, metadata, reply = operations.unpack_first(reply)
            if "problem" in metadata:
                outcomes.append(from_problem(msgspec.json.decode(metadata["problem"])))
            else:
                outcomes.append(operations.result_of(contents, metadata.get("result", ""), notices=launch.notices))
        return outcomes

"""The check fails each reply that a real client misreads, on the API that gets every probe and on the others."""

import pytest

from tests.check.shapes import DOUBTFUL, FAULTS, HARMLESS

APIS = ("chat", "responses", "messages")
# The kinds that users report most. `--slow` runs all.
COMMON = ("no_id", "object_arguments", "shared_index", "repeated_name", "stop_after_call")


def cases(shapes, is_quick):
    return [pytest.param(shape, id=str(shape), marks=() if is_quick(shape) else pytest.mark.slow) for shape in shapes]


@pytest.mark.parametrize("shape", cases(FAULTS, lambda shape: shape.name in COMMON))
async def test_a_fault_on_one_of_three_apis(served, check, shape):
    served.serve(*APIS)
    served.shape = shape
    result, _ = await check()
    assert {(line.api, line.cause) for line in result.failures} == {(shape.api, "bad_reply_shape")}


@pytest.mark.parametrize("shape", cases([shape for shape in FAULTS if shape.api != "chat"], lambda shape: False))
async def test_a_fault_on_the_only_api(served, check, shape):
    served.serve(shape.api)
    served.shape = shape
    assert {line.cause for line in (await check())[0].failures} == {"bad_reply_shape"}


@pytest.mark.parametrize("shape", DOUBTFUL, ids=str)
async def test_what_most_clients_cope_with_is_a_warning(served, check, shape):
    served.serve(*APIS)
    served.shape = shape
    result, _ = await check()
    assert (result.failures, ["Most clients cope" in note for note in result.notes]) == ([], [True])


@pytest.mark.parametrize("shape", cases(HARMLESS, lambda shape: shape.name != "sound"))
async def test_a_harmless_variation(served, check, shape):
    served.serve(*APIS)
    served.shape = shape
    result, _ = await check()
    assert (result.failures, result.server.apis) == ([], list(APIS))

import asyncio

import numpy as np
import pytest

from shaderlm.backends.webgpu.device import Copy, Dispatch
from shaderlm.errors import DeviceError

BUSY = """
@group(0) @binding(0) var<storage, read_write> data: array<u32>;
@compute @workgroup_size(8) fn main(@builtin(global_invocation_id) id: vec3u) {
  var x = id.x;
  for (var i = 0u; i < data[0]; i++) { x = x * x + i; }
  if (id.x == 0u || x == 0xdeadbeefu) { data[1] += 1u; }
}
"""


async def read(device, buffer, size):
    return await device.submit(read=buffer, size=size).wait()


async def counting(device, rounds=0, workgroups=1):
    buffer = await device.allocate(8)
    device.write(buffer, 0, np.array([rounds], np.uint32))
    return buffer, device.record([Dispatch(await device.compile(BUSY, ("write",)), (buffer,), (workgroups, 1, 1))])


@pytest.mark.parametrize("size", [1, 2, 3, 5, 4099])
async def test_uploads_of_any_size(device, size):
    buffer, data = await device.allocate(size), np.arange(1, size + 1).astype(np.uint8)
    device.write(buffer, 0, data)
    assert await read(device, buffer, size) == data.tobytes()


async def test_work_takes_effect_in_the_order_of_the_calls(device):
    first, second = await device.allocate(4), await device.allocate(4)
    events = []
    for value in range(5):
        device.write(first, 0, np.array([value], np.uint8))
        device.copy([Copy(first, 0, second, 0, 4)])
        events.append(device.submit(read=second, size=1))
    assert [await event.wait() for event in reversed(events)] == [bytes([value]) for value in (4, 3, 2, 1, 0)]


async def test_a_recording_replays_and_a_source_compiles_once(device):
    buffer, recording = await counting(device)
    pipelines = device.counters.pipelines
    await counting(device)
    device.submit([recording] * 3)
    assert np.frombuffer(await device.submit([recording], buffer, 8).wait(), np.uint32)[1] == 4
    assert device.counters.pipelines == pipelines


async def test_a_wait_has_a_time_limit_and_can_be_repeated(device):
    buffer, recording = await counting(device, 50_000, 512)
    event = device.submit([recording], buffer, 8)
    with pytest.raises(DeviceError, match="did not answer"):
        await event.wait(0)
    assert np.frombuffer(await event.wait(), np.uint32)[1] == 1


async def test_a_cancelled_wait_loses_nothing(device):
    buffer, recording = await counting(device, 50_000, 64)
    event = device.submit([recording], buffer, 8)
    waiting = asyncio.ensure_future(event.wait())
    await asyncio.sleep(0)
    waiting.cancel()
    await device.synchronize()
    assert np.frombuffer(await event.wait(), np.uint32)[1] == 1


async def test_refusals_name_their_cause(device):
    with pytest.raises(DeviceError, match="above this device's limit"):
        await device.allocate(device.report.binding_bytes + 16)
    with pytest.raises(DeviceError, match="Cannot write 32 bytes"):
        device.write(await device.allocate(16), 0, np.zeros(32, np.uint8))
    with pytest.raises(DeviceError, match="compile"):
        await device.compile("fn main() { nonsense }", ())


async def test_a_validation_error_fails_this_event_and_all_later_ones(spare_device):
    _, recording = await counting(spare_device, workgroups=70_000)
    for event in (spare_device.submit([recording]), spare_device.submit()):
        with pytest.raises(DeviceError, match="65535"):
            await event.wait()


async def test_closing_fails_what_is_still_awaited(spare_device):
    spare_device.close()
    with pytest.raises(DeviceError, match="closed"):
        await spare_device.synchronize()


async def test_timestamps_tell_a_long_dispatch_from_an_empty_one(full_device):
    pipeline = await full_device.compile(BUSY, ("write",))
    buffer, _ = await counting(full_device, 50_000)
    recording = full_device.record([Dispatch(pipeline, (buffer,), (size, 1, 1)) for size in (64, 0)])
    seconds = await full_device.time_each(recording)
    assert len(seconds) == 2 and seconds[0] > 0 and seconds[1] >= 0

"""The device on wgpu-py."""

import asyncio
import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Awaitable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import wgpu
from numpy.typing import NDArray
from wgpu.backends.wgpu_native import _api as native
from wgpu.backends.wgpu_native._poller import PollThread

from shaderlm.backends.webgpu.device import (
    BINDING_TYPES,
    MAX_BINDING_BYTES,
    STORAGE_BINDINGS,
    WORKGROUP_BYTES,
    Access,
    Adapter,
    AdapterReport,
    Buffer,
    Copy,
    Device,
    Dispatch,
    Feature,
    Pipeline,
    Recording,
    round_up,
)
from shaderlm.backends.webgpu.queue_thread import QueueThread, Readback
from shaderlm.errors import DeviceError, OutOfMemoryError
from shaderlm.home import data_home

FEATURES: dict[Feature, str] = {"f16": "shader-f16", "subgroups": "subgroup", "timestamps": "timestamp-query"}
ADAPTER_ORDER = ["DiscreteGPU", "IntegratedGPU", "Unknown", "CPU"]
BACKEND_ORDER = ["Metal", "Vulkan", "D3D12", "OpenGL"]
SOFTWARE_NAMES = ("llvmpipe", "swiftshader", "basic render")
USAGE = wgpu.BufferUsage
STAGING_BYTES = 1024


@contextlib.contextmanager
def _device_errors(action: str) -> Iterator[None]:
    try:
        yield
    except (wgpu.GPUError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        out_of_memory = isinstance(error, wgpu.GPUOutOfMemoryError) or "not enough memory" in cause.lower()
        raise (OutOfMemoryError if out_of_memory else DeviceError)(f"The GPU could not {action}: {cause}") from error


class NativeDevice(Device):
    def __init__(self, report: AdapterReport, device: Any) -> None:
        super().__init__(report)
        self._device = device
        self._staging: list[Any] = []
        device._poller.stop()
        device._poller = PollThread(None)  # never started: wgpu-py only asks it for tokens
        self._thread = QueueThread(self._poll, self._destroy, self.counters)

    def _poll(self) -> None:
        with _device_errors("finish its work"):
            self._device._poll(False)

    async def _allocate(self, size: int) -> Any:
        usage = USAGE.STORAGE | USAGE.UNIFORM | USAGE.COPY_SRC | USAGE.COPY_DST | USAGE.QUERY_RESOLVE
        with _device_errors(f"allocate {size >> 20} MiB"):
            return self._device.create_buffer(size=size, usage=usage)

    def _free(self, buffer: Buffer) -> None:
        self._thread.post(buffer.handle.destroy)

    def _write(self, buffer: Buffer, offset: int, data: NDArray[np.uint8]) -> None:
        @_device_errors("upload data")
        def upload() -> None:
            self._device.queue.write_buffer(buffer.handle, offset, data)

        self._thread.post(upload)

    async def _compile(self, source: str, access: tuple[Access, ...]) -> Pipeline:
        # Drivers take up to seconds over a kernel and release the GIL meanwhile.
        return await asyncio.to_thread(self._compile_now, source, access)

    def _compile_now(self, source: str, access: tuple[Access, ...]) -> Pipeline:
        entries = [
            {"binding": index, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": BINDING_TYPES[kind]}}
            for index, kind in enumerate(access)
        ]
        with _device_errors("compile a kernel"):
            bindings = self._device.create_bind_group_layout(entries=entries)
            pipeline = self._device.create_compute_pipeline(
                layout=self._device.create_pipeline_layout(bind_group_layouts=[bindings]),
                compute={"module": self._shader_module(source), "entry_point": "main"},
            )
        return Pipeline((pipeline, bindings), access)

    def _shader_module(self, source: str) -> Any:
        """Keeps bounds checks, but not the counter that wgpu adds to every loop and that defeats unrolling."""
        text = native.new_struct_p("WGPUShaderSourceWGSL *", code=native.to_c_string_view(source))
        text.chain.sType = native.lib.WGPUSType_ShaderSourceWGSL
        chain = native.ffi.cast("WGPUChainedStruct *", text)
        descriptor = native.new_struct_p("WGPUShaderModuleDescriptor *", nextInChain=chain)
        checks = native.lib.WGPUShaderRuntimeChecks_BoundsChecks
        module = native.libf.wgpuDeviceCreateShaderModuleTrusted(self._device._internal, descriptor, checks)
        return native.GPUShaderModule("", module, self._device)

    def _record(self, dispatches: Sequence[Dispatch]) -> Any:
        recorded = []
        for dispatch in dispatches:
            pipeline, layout = dispatch.pipeline.handle
            entries = [
                {"binding": index, "resource": {"buffer": buffer, "offset": offset, "size": size}}
                for index, (buffer, offset, size) in enumerate(dispatch.bindings())
            ]
            with _device_errors("bind a kernel's buffers"):
                group = self._device.create_bind_group(layout=layout, entries=entries)
            recorded.append((pipeline._internal, group._internal, *dispatch.grid, group))
        return recorded

    @staticmethod
    def _replay(encoder: Any, recorded: Sequence[Any], **options: object) -> None:
        # wgpu-py's wrappers cost ten times the C calls. Errors are still raised, when the pass is finished.
        lib, null = native.lib, native.ffi.NULL
        compute = encoder.begin_compute_pass(**options)
        handle = compute._internal
        for pipeline, group, x, y, z, _ in recorded:
            lib.wgpuComputePassEncoderSetPipeline(handle, pipeline)
            lib.wgpuComputePassEncoderSetBindGroup(handle, 0, group, 0, null)
            lib.wgpuComputePassEncoderDispatchWorkgroups(handle, x, y, z)
        compute.end()

    def _submit(self, recordings: Sequence[Recording], read: Buffer | None, size: int) -> Awaitable[bytes]:
        entries = [entry for recording in recordings for entry in recording.handle]

        @_device_errors("run a step")
        def run() -> Readback:
            started = time.thread_time()
            encoder = self._device.create_command_encoder()
            if entries:
                self._replay(encoder, entries)
            readback = self._finish(encoder, read, size)
            self.counters.encode_seconds += time.thread_time() - started
            return readback

        return asyncio.wrap_future(self._thread.ask(run))

    def _finish(self, encoder: Any, read: Buffer | None, size: int) -> Readback:
        staging = None
        if read is not None:
            staging = self._take_staging(round_up(size, 4))
            encoder.copy_buffer_to_buffer(read.handle, 0, staging, 0, round_up(size, 4))
        self._device.queue.submit([encoder.finish()])
        # Plain "READ" would submit an empty command buffer first.
        promise = staging.map_async("READ_NOSYNC") if staging else self._device.queue.on_submitted_work_done_async()

        @_device_errors("finish its work")
        def take() -> bytes:
            promise.sync_wait()
            if staging is None:
                return b""
            data = bytes(staging.read_mapped(0, round_up(size, 4))[:size])
            staging.unmap()
            self._staging.append(staging)
            return data

        return Readback(promise._thread_event.is_set, take)

    def _take_staging(self, size: int) -> Any:
        staging = next((buffer for buffer in self._staging if buffer.size >= size), None)
        if staging is not None:
            self._staging.remove(staging)
            return staging
        self.counters.buffers += 1
        return self._device.create_buffer(size=max(size, STAGING_BYTES), usage=USAGE.MAP_READ | USAGE.COPY_DST)

    def copy(self, copies: Sequence[Copy]) -> None:
        @_device_errors("copy a buffer")
        def run() -> None:
            encoder = self._device.create_command_encoder()
            for copy in copies:
                encoder.copy_buffer_to_buffer(
                    copy.source.handle, copy.source_offset, copy.target.handle, copy.target_offset, copy.size
                )
            self._device.queue.submit([encoder.finish()])

        self._thread.post(run)

    async def time_each(self, recording: Recording) -> list[float]:
        count = 2 * recording.length
        ticks = await self.allocate(8 * count)

        @_device_errors("time its kernels")
        def run() -> Readback:
            queries = self._device.create_query_set(type="timestamp", count=count)
            encoder = self._device.create_command_encoder()
            for index, entry in enumerate(recording.handle):
                edges = {"beginning_of_pass_write_index": 2 * index, "end_of_pass_write_index": 2 * index + 1}
                self._replay(encoder, [entry], timestamp_writes={"query_set": queries, **edges})
            encoder.resolve_query_set(queries, 0, count, ticks.handle, 0)
            return self._finish(encoder, ticks, 8 * count)

        starts, ends = np.frombuffer(await asyncio.wrap_future(self._thread.ask(run)), np.int64).reshape(-1, 2).T
        self.free(ticks)
        nanoseconds_per_tick = native.lib.wgpuQueueGetTimestampPeriod(self._device.queue._internal)
        return list(map(float, (ends - starts) * nanoseconds_per_tick / 1e9))

    async def read_note(self, name: str) -> str | None:
        try:
            return (data_home() / "tuning" / name).read_text("utf-8")
        except (OSError, ValueError):
            return None

    async def write_note(self, name: str, text: str) -> None:
        folder = data_home() / "tuning"
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            partial = folder / f"{name}.{os.getpid()}.part"
            partial.write_text(text, "utf-8")
            partial.replace(folder / name)

    def close(self) -> None:
        self._thread.close()

    def _destroy(self) -> None:
        self._device._poller = None
        self._device.destroy()


class NativeAdapter:
    def __init__(self, adapter: Any) -> None:
        self._adapter = adapter
        info, limits = adapter.info, adapter.limits
        software = info["adapter_type"] == "CPU" or any(name in info["device"].lower() for name in SOFTWARE_NAMES)
        offered: set[Feature] = {feature for feature, name in FEATURES.items() if name in adapter.features}
        offered.add("dot4")  # wgpu emulates it where the driver has none, and the tuner then passes it over
        binding_bytes = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], MAX_BINDING_BYTES)
        self.report = AdapterReport(
            info["device"], info["backend_type"], info["description"], software, frozenset(offered), binding_bytes
        )
        self.rank = (software, _place(ADAPTER_ORDER, info["adapter_type"]), _place(BACKEND_ORDER, info["backend_type"]))

    async def open(self, report: AdapterReport) -> Device:
        # wgpu-py would grant the adapter's maxima. Holding to the defaults shows here what would fail in a browser.
        limits = {
            "max-storage-buffer-binding-size": report.binding_bytes,
            "max-storage-buffers-per-shader-stage": STORAGE_BINDINGS,
            "max-uniform-buffers-per-shader-stage": 12,
            "max-compute-workgroup-storage-size": WORKGROUP_BYTES,
            "max-compute-invocations-per-workgroup": 256,
        }
        features = [name for feature, name in FEATURES.items() if feature in report.features]
        with _device_errors("be opened"):
            device = await self._adapter.request_device_async(required_features=features, required_limits=limits)
        return NativeDevice(report, device)


def _place(order: list[str], name: str) -> int:
    return order.index(name) if name in order else len(order)


def native_adapters() -> list[Adapter]:
    if sys.platform == "linux" and not Path(os.environ.get("XDG_RUNTIME_DIR", "")).is_absolute():
        os.environ["XDG_RUNTIME_DIR"] = tempfile.gettempdir()  # or Mesa prints an error about a window system
    with _device_errors("be found"):
        adapters = [NativeAdapter(adapter) for adapter in wgpu.gpu.enumerate_adapters_sync()]
    adapters.sort(key=lambda adapter: adapter.rank)
    return [*adapters]

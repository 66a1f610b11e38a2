"""The device on wgpu-py, which lives in a process of its own, as a browser's does.

wgpu aborts its process when a device is lost, and a driver's call cannot be interrupted when the GPU hangs.
`device` and `process` are the engine's side; `host` and `wgpu_device` run in the other process.
"""

"""Brings Python numbers that may change from call to call to a device."""

import struct

import torch

_FORMATS = {torch.float64: "d", torch.int64: "q"}

# The tensors that CUDA graphs read. Nothing tells when a graph is gone, so they stay.
_captured: dict[int, torch.Tensor] = {}


class Numbers:
    """Makes a 1-d tensor of f64 or i64 from a tuple, for use on the current stream.

    A tensor is never written again, so work that is enqueued or captured keeps its values.
    """

    def __init__(self, dtype: torch.dtype, device: torch.device | str) -> None:
        self._dtype = dtype
        self._device = torch.device(device)
        self._format = _FORMATS[dtype]
        self._gpu: int | None = None
        if self._device.type == "cuda":
            index = self._device.index
            self._gpu = torch.cuda.current_device() if index is None else index
            self._device = torch.device("cuda", self._gpu)
        # The bits of the latest values (0.0 equals -0.0, and NaN nothing), their stream and tensor.
        self._latest: tuple[bytes | None, int, torch.Tensor] = None, 0, torch.empty(0, device="cpu")

    def __call__(self, values: tuple[float, ...]) -> torch.Tensor:
        bits = struct.pack(self._format * len(values), *values)
        latest_bits, latest_stream, tensor = self._latest
        stream = 0 if self._gpu is None else torch._C._cuda_getCurrentRawStream(self._gpu)
        # The default stream, which is 0, cannot be captured.
        if stream and torch.cuda.is_current_stream_capturing():
            if bits == latest_bits:
                return _captured.setdefault(id(tensor), tensor)
            return self._fill(values)
        if bits != latest_bits or stream != latest_stream:
            # CUDA takes up to 64 KiB from pageable memory at once, without waiting for the GPU.
            tensor = torch.tensor(values, dtype=self._dtype, device="cpu")
            tensor = tensor.to(self._device, non_blocking=True)
            self._latest = bits, stream, tensor
        return tensor

    def _fill(self, values: tuple[float, ...]) -> torch.Tensor:
        """A graph would repeat a copy from host memory that is gone, but keeps kernel arguments."""
        tensor = torch.empty(len(values), dtype=self._dtype, device=self._device)
        for element, value in zip(tensor, values, strict=True):
            element.fill_(value)
        return tensor

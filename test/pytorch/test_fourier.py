"""cuFFT does the transforms, and our kernels their layouts, scales and exchanges."""

import pytest
import torch
import torch.distributed as dist
from torch import fft
from torch.testing import assert_close

import pkb

from . import harness

TRANSFORMS = {
    "real to all": lambda x: fft.fft(x, dim=0),
    "padded": lambda x: fft.rfft(x, n=20, dim=1, norm="ortho"),
    "there and back": lambda x: fft.irfft(fft.rfft(x) * 2, n=9),
    "two axes": lambda x: fft.irfft2(fft.rfft2(x, dim=(2, 0), norm="forward").conj(), dim=(2, 0)),
    "inverse": lambda x: fft.ifftn(torch.complex(x, x.flip(0)).transpose(0, 1), dim=(0, 2)),
    "doubles": lambda x: fft.ihfft(x.double(), dim=1),
}


def draw():
    return torch.randn(6, 10, 9, device=harness.device())


def check(name):
    compiled, x = pkb.compile(TRANSFORMS[name], strict=True), draw()
    assert_close(compiled(x), TRANSFORMS[name](x))
    assert compiled.report()["fallback_ops"] == []


@pytest.mark.parametrize("name", TRANSFORMS)
def test_is_whole(ranks, name):
    ranks(1).run(check, name)


def filtered(x):
    spectrum = fft.rfft(x, dim=1).contiguous()
    dist.all_reduce(spectrum)
    return fft.irfft(spectrum.flip(0) / 2, dim=1, norm="ortho")


def check_filter():
    compiled, x = pkb.compile(filtered, strict=True), draw()
    assert_close(compiled(x), filtered(x))
    if x.is_cuda:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            compiled(x)
            torch.cuda.synchronize()
        names = [each.name for each in profile.events() if each.device_type.name == "CUDA"]
        assert any("fft" in name for name in names)
        assert not any("at::native" in name for name in names), names


def test_around_a_collective(ranks):
    ranks(2).run(check_filter)

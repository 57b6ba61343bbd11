"""A script that prints the UUID of CUDA's first device, as NVML writes it, or fails. It takes no memory on the card."""

import ctypes
import sys
import uuid


def _main() -> None:
    cuda = ctypes.CDLL("libcuda.so.1")
    device = ctypes.c_int()
    raw = ctypes.create_string_buffer(16)
    # Each call returns 0 on success.
    if cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.byref(device), 0) or cuda.cuDeviceGetUuid(raw, device):
        sys.exit("CUDA has no device")
    print(f"GPU-{uuid.UUID(bytes=raw.raw)}")


if __name__ == "__main__":
    _main()

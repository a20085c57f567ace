"""Calls the double through ctypes, in the parts of both XLA and the product."""

import contextlib
import ctypes

import numpy as np

from cuda_double import double

WORKSPACE_BYTES = 1 << 16
THREADS = {"ChaseBulges": 128, "SecularRoots": 128, "FindBadPivot": 32}


def call(function, *arguments):
    """The status of a function. Python's integers are passed in 64 bits, and arrays by address."""

    def convert(argument):
        if isinstance(argument, np.ndarray):
            return ctypes.c_void_p(argument.ctypes.data)
        return ctypes.c_int64(argument) if isinstance(argument, int) else argument

    return getattr(double.functions(), function)(*map(convert, arguments))


def succeed(function, *arguments):
    assert call(function, *arguments) == 0, double.take_violations()


def output_of(function, *arguments, dtype=np.int64):
    """What a function stores through its first parameter."""
    output = np.zeros(1, dtype)
    succeed(function, output, *arguments)
    return output.item()


def texts(strings):
    return (ctypes.c_char_p * len(strings))(*strings)


def program_arguments(replacements=()):
    """Those of nvrtcCreateProgram after the first. A replacement of None leaves a file out."""
    files = {name: file.read_bytes() for name, file in double.device_sources().items()}
    files = {name.encode(): text for name, text in (files | dict(replacements)).items() if text}
    source = files.pop(b"cuda/device/module.cu")
    return source, b"module.cu", len(files), texts(files.values()), texts(files.keys())


def compile_image(architecture=90, is_complex=False):
    program = output_of("nvrtcCreateProgram", *program_arguments())
    options = (
        b"--gpu-architecture=sm_%d" % architecture,
        b"-DJAXMG_REAL=double",
        b"-DJAXMG_COMPLEX=%d" % is_complex,
        b"-DJAXMG_TENSOR_CORES=1",
    )
    succeed("nvrtcCompileProgram", program, len(options), texts(options))
    size = np.zeros(1, np.int64)
    succeed("nvrtcGetCUBINSize", program, size)
    image = np.zeros(size.item(), np.uint8)
    succeed("nvrtcGetCUBIN", program, image)
    succeed("nvrtcDestroyProgram", np.array([program]))
    return image


def _address_from(function, *arguments):
    getattr(double.functions(), function).restype = ctypes.c_void_p
    return call(function, *arguments)


class Visit(contextlib.AbstractContextManager):
    """One call of a handler on a device."""

    def __init__(self, device=0):
        self.stream = _address_from("double_begin_visit", device)
        self._uploads = []

    def __exit__(self, *_):
        call("double_end_visit")

    def upload(self, array, read_only=False):
        self._uploads.append(contents := np.array(array, order="F"))
        return _address_from("double_upload", contents, contents.nbytes, read_only)

    def matrix(self, array):
        """The fields of a Matrix that holds ``array``."""
        return [self.upload(array), *array.shape, len(array)]

    def scratch(self, size):
        return _address_from("double_allocate_scratch", size)

    def start_download(self, address, shape, dtype=np.float64):
        """The pinned array that the entries will arrive in."""
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        pinned = output_of("cuMemAllocHost_v2", size)
        succeed("cuMemcpyDtoHAsync_v2", pinned, address, size, self.stream)
        return np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(pinned), order="F")

    def recorded_event(self):
        event = output_of("cuEventCreate", 0)
        succeed("cuEventRecord", event, self.stream)
        return event

    def wait(self):
        event = self.recorded_event()
        assert call("cuEventQuery", event) == 600
        succeed("cuEventQuery", event)

    def download(self, address, shape, dtype=np.float64):
        array = self.start_download(address, shape, dtype)
        self.wait()
        return array

    def workspace(self):
        return -(-self.scratch(WORKSPACE_BYTES + 256) // 256) * 256

    def blas(self):
        handle = output_of("cublasCreate_v2")
        succeed("cublasSetStream_v2", handle, self.stream)
        succeed("cublasSetWorkspace_v2", handle, self.workspace(), WORKSPACE_BYTES)
        return handle

    def solver(self):
        handle = output_of("cusolverDnCreate")
        succeed("cusolverDnSetStream", handle, self.stream)
        return handle

    def function(self, kernel, is_complex=False):
        module = output_of("cuModuleLoadData", compile_image(is_complex=is_complex))
        return output_of("cuModuleGetFunction", module, f"jaxmg_{kernel}".encode())

    def launch(self, kernel, fields, blocks=1, cooperative=False, **changes):
        """The status of a launch, whose parameter consists of the 64-bit ``fields``."""
        parameter = np.array(fields, np.int64)
        arguments = {
            "function": self.function(kernel),
            **{"grid_x": blocks, "grid_y": 1, "grid_z": 1},
            **{"block_x": THREADS.get(kernel, 256), "block_y": 1, "block_z": 1},
            **{"shared_bytes": 0, "stream": self.stream},
            "parameters": np.array([parameter.ctypes.data]),
        } | changes
        if cooperative:
            status = call("cuLaunchCooperativeKernel", *arguments.values())
        else:
            status = call("cuLaunchKernel", *arguments.values(), None)
        parameter[:] = 0  # the driver has made its copy
        return status

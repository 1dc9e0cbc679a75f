"""A stand-in for a CUDA device, for machines that have none.

Inside `with PretendCuda():` torch reports one GPU. Tensors put on it stay in host memory, but their storage is
tagged, they report `cuda:0`, and CUDA's rules are enforced on them: no mixing with host tensors, no indexing of host
tensors, no `.numpy()`, and no generator of the other device. Operations that CUDA lacks for integers, or compiles at
run time with NVRTC, are refused too.
"""

from contextlib import ExitStack
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

GPU = torch.device("cuda", 0)
NAME = "Pretend GPU"
FREE_BYTES = 8 << 30

_INDEXING = {"index", "index_put", "_index_put_impl"}
_MAY_MIX = {"copy", "set", "_has_compatible_shallow_copy_type"}
_FLOAT_ONLY = {"mm", "bmm", "addmm", "mv", "addmv", "dot", "convolution", "avg_pool2d", "max_pool2d_with_indices"}
_NVRTC = {"prod", "erfinv", "exp2", "sinc", "lgamma", "digamma", "i0", "gcd", "lcm"}
_NVRTC_IF_COMPLEX = {"sgn", "abs", "angle", "neg", "reciprocal", "sqrt", "rsqrt", "exp", "log", "sin", "cos", "tanh"}
_Generator = torch.Generator


def on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "on_gpu", False)


def _tensors(value):
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _tensors(each)


def _place(value, gpu):
    for tensor in _tensors(value):
        tensor.untyped_storage().on_gpu = gpu
    return value


def _is_gpu(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type == "cuda" and device.index:
        raise RuntimeError("CUDA error: invalid device ordinal")
    return device.type == "cuda"


class _AnyGenerator(type(_Generator)):
    def __instancecheck__(cls, instance):
        return isinstance(instance, _Generator)


class _PretendGenerator(_Generator, metaclass=_AnyGenerator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.on_gpu = _is_gpu(device)
        return generator

    def __init__(self, device="cpu"):
        pass

    @property
    def device(self):
        return GPU if self.on_gpu else torch.device("cpu")


class _Transfer(torch.autograd.Function):
    """A copy to the other device, whose gradient is copied back."""

    @staticmethod
    def forward(context, tensor, gpu):
        context.gpu = gpu
        return _place(tensor.clone(), gpu)

    @staticmethod
    def backward(context, gradient):
        return _place(gradient.clone(), not context.gpu), None


class _Kernels(TorchDispatchMode):
    """Checks each operation's inputs, and tags its outputs."""

    def __init__(self, cuda):
        super().__init__()
        self.cuda = cuda

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.__name__.split(".")[0].rstrip("_")
        inputs = [] if name == "lift_fresh" else list(_tensors([args, list(kwargs.values())]))
        if name in _INDEXING:
            if not on_gpu(args[0]) and any(map(on_gpu, _tensors(args[1]))):
                raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
            inputs = list(_tensors([args[0], args[2:]]))
        gpu = any(map(on_gpu, inputs)) if inputs else self.cuda.creating_on_gpu
        if gpu and inputs and name not in _MAY_MIX:
            _check(name, inputs, writes_first=func.__name__.split(".")[0].endswith("_"))
        result = func(*args, **kwargs)
        if gpu:
            shared = {id(tensor.untyped_storage()) for tensor in inputs}
            self.cuda.launch(_place([new for new in _tensors(result) if id(new.untyped_storage()) not in shared], True))
        return result


def _check(name, inputs, writes_first):
    # A host tensor with no dimensions passes as a number, unless it is written to.
    if any(tensor.ndim and not on_gpu(tensor) for tensor in inputs) or (writes_first and not on_gpu(inputs[0])):
        raise RuntimeError(f"Expected all tensors to be on the same device, but {name} found cuda:0 and cpu")
    if name in _FLOAT_ONLY and not (inputs[0].is_floating_point() or inputs[0].is_complex()):
        raise RuntimeError(f"{name} is not implemented for {inputs[0].dtype} on CUDA")
    if name in _NVRTC or (name in _NVRTC_IF_COMPLEX and inputs[0].is_complex()):
        raise RuntimeError(f"{name} of {inputs[0].dtype} would be compiled at run time by NVRTC")


class _Interface(TorchFunctionMode):
    """Answers Python's questions about devices, and turns requests for the GPU into tags."""

    def __init__(self, cuda):
        super().__init__()
        self.cuda = cuda

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__":
            answers = {"device": GPU, "is_cuda": True, "is_cpu": False}
            asked = getattr(func.__self__, "__name__", None)
            return answers[asked] if asked in answers and on_gpu(args[0]) else func(*args)
        if name in ("numpy", "__array__") and on_gpu(args[0]):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        if name in ("cpu", "cuda"):
            return self._moved(args[0], name == "cuda")
        if func is Tensor.to:
            return self._to(*args, **kwargs)
        if func is torch.device or name == "_parse_to":
            return func(*args, **kwargs)

        gpu, device = any(map(on_gpu, _tensors([args, list(kwargs.values())]))), kwargs.get("device")
        if device is not None and torch.device(device).type != "meta":
            gpu, kwargs["device"] = _is_gpu(device), "cpu"
        generator = kwargs.get("generator")
        if generator is not None and getattr(generator, "on_gpu", False) != gpu:
            raise RuntimeError(f"Expected a '{'cuda' if gpu else 'cpu'}' device type for generator")
        # Tensors that torch makes on the way, in a backward pass for instance, go where the call's own are.
        before, self.cuda.creating_on_gpu = self.cuda.creating_on_gpu, gpu
        try:
            result = func(*args, **kwargs)
        finally:
            self.cuda.creating_on_gpu = before
        if name == "__deepcopy__":
            return _place(result, gpu)
        return self._moved(result, gpu) if device is not None and isinstance(result, Tensor) else result

    def _to(self, tensor, *args, copy=False, **kwargs):
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        converted = tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout or torch.preserve_format)
        if args and isinstance(args[0], Tensor):
            return self._moved(converted, on_gpu(args[0]))
        return converted if device is None else self._moved(converted, _is_gpu(device))

    def _moved(self, tensor, gpu):
        if on_gpu(tensor) == gpu:
            return tensor
        moved = _Transfer.apply(tensor, gpu)
        self.cuda.launch([moved] if gpu else [])
        return moved


class PretendCuda(ExitStack):
    """The stand-in, as a context manager. Its attributes may be changed inside it.

    Attributes:
        error: Raised by every operation on the GPU, as by one that torch has no kernels for.
        largest_bytes: A larger tensor on the GPU raises `torch.OutOfMemoryError`.
        launches: How many operations have run on the GPU.
    """

    def __init__(self, error=None, largest_bytes=FREE_BYTES):
        super().__init__()
        self.error, self.largest_bytes, self.launches, self.creating_on_gpu = error, largest_bytes, 0, False

    def launch(self, new_tensors):
        self.launches += 1
        if self.error:
            raise self.error
        if any(tensor.untyped_storage().nbytes() > self.largest_bytes for tensor in new_tensors):
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate more than the pretend GPU has.")

    def __enter__(self):
        super().__enter__()
        answers = {
            "is_available": True,
            "device_count": 1,
            "current_device": 0,
            "get_device_name": NAME,
            "get_device_capability": (7, 5),
            "is_bf16_supported": True,
            "is_current_stream_capturing": False,
            "mem_get_info": (FREE_BYTES, FREE_BYTES),
            "memory_allocated": 0,
            "memory_reserved": 0,
            "get_rng_state": torch.zeros(16, dtype=torch.uint8),
            "get_rng_state_all": [],
            **dict.fromkeys(("set_device", "synchronize", "empty_cache", "set_rng_state", "set_rng_state_all")),
        }
        for name, answer in answers.items():
            self.enter_context(patch.object(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer))
        # Optimisers ask the real accelerator of a CUDA build whether it is capturing a graph.
        self.enter_context(patch.object(torch.accelerator, "current_accelerator", lambda *args, **kwargs: None))
        self.enter_context(patch.object(torch, "Generator", _PretendGenerator))
        self.enter_context(_Kernels(self))
        self.enter_context(_Interface(self))
        return self

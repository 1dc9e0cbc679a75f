"""Calling a method, and checking its answer, since the method may be anyone's."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from lungseg.concerns import Concern
from lungseg.contours.batch import Contours
from lungseg.contours.raster import rasterise
from lungseg.contours.trace import trace
from lungseg.devices import CPU
from lungseg.errors import MethodError
from lungseg.labels import SIDES
from lungseg.methods.base import Doubt, Found, Method
from lungseg.ops.profiling import stage
from lungseg.stack import Stack

_VALUES = "0 for background, " + " and ".join(f"{value} for the {side} lung" for value, side in SIDES.items())


def call(method: Method, stack: Stack, **offered: Any) -> tuple[Found, Tensor, Callable[[], Contours]]:
    """The method's answer, its lungs as a uint8 mask on the stack's device, and what gives their contours.

    Of the `offered` arguments, the method gets those that it has parameters for.
    """
    accepted = inspect.signature(method.segment).parameters
    # The voxels may be the scan's own memory, which only the built-in methods are known never to write to.
    built_in = type(method).__module__.startswith("lungseg.")
    given = stack if built_in else replace(stack, voxels=stack.voxels.clone())
    answer = method.segment(given, **{name: value for name, value in offered.items() if name in accepted})
    found = answer if isinstance(answer, Found) else Found(answer)
    found = replace(found, concerns=_sentences(found.concerns), decisions=_sentences(found.decisions))
    pixel_mm = stack.spacing_mm[1:]
    if isinstance(found.lungs, Contours):
        contours = _checked_contours(found.lungs, stack, method.name)
        with stage("rasterise"):
            return found, rasterise(contours, stack.shape, pixel_mm), partial(contours.to(CPU).to, CPU)
    trusted = built_in and isinstance(found.lungs, Tensor)
    labels = cast(Tensor, found.lungs) if trusted else _checked_mask(found.lungs, stack, method.name)
    if found.outlines:
        return found, labels, found.outlines
    with stage("trace"):
        contours = Contours.join([trace(labels == side, pixel_mm, side) for side in SIDES])
    return found, labels, partial(contours.to(CPU).to, CPU)


def _sentences(given: Any) -> tuple[Any, ...]:
    sentences = (given,) if isinstance(given, str | Doubt) else given
    return tuple(each if isinstance(each, Concern | Doubt) else str(each) for each in sentences)


def _checked_contours(contours: Contours, stack: Stack, name: str) -> Contours:
    contours, count = contours.to(stack.device), stack.shape[0]
    if not contours.points.isfinite().all():
        raise MethodError(f"method {name} returned contours with points that are not finite")
    if ((contours.slices < 0) | (contours.slices >= count)).any():
        raise MethodError(f"method {name} returned contours outside the stack; its slices are 0 to {count - 1}")
    return contours.moved(contours.points.float())


def _checked_mask(mask: object, stack: Stack, name: str) -> Tensor:
    if isinstance(mask, np.ndarray):
        mask = torch.from_numpy(mask.astype(np.float32) if mask.dtype.itemsize > 1 else mask.copy())
    if not isinstance(mask, Tensor):
        raise MethodError(f"method {name} returned {type(mask).__name__}; return a mask, Contours or Found")
    if mask.shape != stack.shape:
        raise MethodError(
            f"method {name} returned a mask of shape {tuple(mask.shape)}; "
            f"it must have that of stack.voxels, {tuple(stack.shape)}"
        )
    if mask.dtype == torch.bool:
        raise MethodError(f"method {name} returned a boolean mask, which shows no sides; use {_VALUES}")
    # A copy, because the method may reuse its buffer for the next scan.
    labels = mask.to(dtype=torch.uint8, memory_format=torch.contiguous_format, copy=True)
    if (wrong := (labels != mask) | (labels > max(SIDES))).any():
        raise MethodError(f"method {name} returned a mask with the value {mask[wrong][0].item():g}; use {_VALUES}")
    return labels.to(stack.device)

"""Following a PyTorch module as it runs, through the dispatcher that all its operations pass.

So hooks, parametrisations and Python's own control flow count as they do in any other call. An
operation that has no counterpart matters only if the outputs, or a branch, depend on it.
"""

import math
import traceback
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode  # As "Extending PyTorch" imports it.

from densekit.errors import InputError
from densekit.network.signals import Signal, combined
from densekit.network.torch_operations import ARITHMETIC, ELEMENTWISE
from densekit.spec.arrays import Array

_COPIES = "clone", "_to_copy", "squeeze", "unsqueeze", "detach"
_HALVES = torch.float16, torch.bfloat16
_NOT_WHOLE = (
    "uses a slice or a transpose of the values, or mixes rows, where a layer takes whole rows"
)


def followed(module: Any, rows: Array) -> tuple[Signal, Array, "_Tracer"]:
    """Run the module. Return its outputs' signal, the outputs, and what else was noticed."""
    x = torch.tensor(rows)
    tracer = _Tracer(module, x)
    try:
        with torch.random.fork_rng([]), torch.no_grad(), tracer:
            outputs = module(x)
    except Exception as error:
        raise InputError(
            f"module cannot be run on one tensor of shape {rows.shape}: {error}. If its input has "
            "another shape, give a batch as example."
        ) from error
    result = tracer.branch or tracer.result(outputs)
    if isinstance(result, str):
        raise InputError(f"{result}. An MLP is one chain of dense layers and activations.")
    return result, outputs.detach().reshape(len(rows), -1).numpy(), tracer


def widened(value: Any) -> Any:
    """Bring a tensor, a type or a device, or a list of them, to float64 on the processor."""
    if type(value) in (list, tuple):
        return type(value)(map(widened, value))
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return torch.float64
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.to("cpu", widened(value.dtype)) if torch.is_tensor(value) else value


def _tensors(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if torch.is_tensor(value) and value.numel() else []


def _address(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


class _Tracer(TorchDispatchMode):  # type: ignore[misc]
    """Runs each operation in float64, and notes what its result is as a function of the inputs.

    Notes are kept by the memory's address, so views and changes in place need no care. Each is a
    signal, or the reason why there is none. A tensor with no note is a constant.
    """

    def __init__(self, module: Any, x: Any) -> None:
        super().__init__()
        self.first: Signal | None = None  # What the first product was given.
        self.rounding: str | None = None  # Where the module asked for half precision.
        self.branch: str | None = None  # Where the module looked at a value, and so may branch.
        self._n_rows, self._alive = len(x), [x]  # Freed memory would be used again.
        self._notes: dict[int, Signal | str] = {_address(x): Signal.of((), x[0].numel())}
        self._places = {id(part): name for name, part in module.named_modules(prefix="module")}

    def result(self, outputs: Any) -> Signal | str:
        if not torch.is_tensor(outputs):
            return f"module returns a {type(outputs).__name__}, and not one tensor"
        note = self._notes.get(_address(outputs), "module's outputs are not computed by PyTorch")
        if isinstance(note, Signal) and not self._is_whole(outputs, note):
            return f"module {_NOT_WHOLE}"
        return note

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (kwargs or {}).get("dtype") in _HALVES:
            self.rounding = self._place()
        args, kwargs = widened(args), {key: widened(v) for key, v in (kwargs or {}).items()}
        result, name = widened(func(*args, **kwargs)), func.overloadpacket.__name__
        given = {_address(tensor) for tensor in _tensors([*args, *kwargs.values()])}
        notes = [self._notes[address] for address in given if address in self._notes]
        made, in_place = _tensors(result), name.endswith("_") or "out" in kwargs
        if torch.Tag.nondeterministic_seeded in func.tags and "rrelu" not in name:
            notes = [f"{self._place()} draws random numbers even in evaluation, with {name}"]
        elif not notes or name.endswith("_like") or name.startswith("new_"):
            return result
        elif not made:
            self.branch = f"{self._place()} reads a value into Python, so it may branch on it"
        if not made or (not in_place and _address(made[0]) in given):  # A view.
            return result
        note: Signal | str | None = next((each for each in notes if isinstance(each, str)), None)
        try:
            note = note or self._follow(name.removesuffix("_"), made[0], args, kwargs)
        except InputError as error:
            note = f"{self._place()} {error}"
        except TypeError:  # Or it is known, but not with these arguments.
            note = f"{self._place()} uses {name}, which has no counterpart"
        self._alive += made
        self._notes |= dict.fromkeys(map(_address, made), note)
        return result

    def _place(self) -> str:
        """Name the innermost module that is running."""
        running = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
        part = next(each for each in running if id(each) in self._places)
        return f"{self._places[id(part)]}, {type(part).__name__},"

    def _follow(self, name: str, result: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Return the result's signal. A TypeError means that the operation is not known."""
        read = partial(self._read, result)
        if name in ("mm", "mv", "bmm", "addmm", "addmv") and not kwargs:
            *bias, x, weights = args
            signal, is_stack = self._signal(x), math.prod(weights.shape[:-2]) > 1
            if not signal or x.shape[-1] != signal.width or self._signal(weights) or is_stack:
                raise InputError(_NOT_WHOLE)
            self.first = self.first or signal
            return signal.times(
                weights.detach().reshape(signal.width, -1).numpy(), *map(read, bias)
            )
        if name in ("_softmax", "_log_softmax"):
            signal, axis = read(args[0]), args[1] % result.ndim
            if (math.prod(result.shape[:axis]), result.shape[axis]) != (self._n_rows, signal.width):
                raise InputError(f"has a softmax over dim={args[1]}, and not over each row")
            return replace(signal.settled, softmax=name[1:])
        if name == "native_batch_norm":
            x, *statistics, by_batch, _, epsilon = args
            if by_batch:
                raise InputError("normalises each batch by itself, having no running statistics")
            shape = (-1, *[1] * (x.ndim - 2))
            gain, shift, mean, variance = (
                usual if each is None else read(each.reshape(shape))
                for each, usual in zip(statistics, (1, 0, 0, 1), strict=True)
            )
            signal, gain = read(x), gain / np.sqrt(variance + epsilon)
            return signal.scaled(gain, shift - mean * gain)
        if name in _COPIES and result.is_floating_point():
            return read(args[0])
        if name in ARITHMETIC:
            return ARITHMETIC[name](*map(read, args), **kwargs)
        if name in ELEMENTWISE:
            operands = (args[0], *args[2:]) if "rrelu" in name else args  # Without its noise.
            return combined(partial(ELEMENTWISE[name], **kwargs), *map(read, operands))
        if name in ("cat", "stack"):
            raise InputError(f"uses {name} to join values, as a skip connection or a branch does")
        raise TypeError(name)

    def _is_whole(self, tensor: Any, signal: Signal) -> bool:
        return bool(tensor.is_contiguous() and tensor.numel() == self._n_rows * signal.width)

    def _signal(self, tensor: Any) -> Signal | None:
        note = self._notes.get(_address(tensor))
        if not isinstance(note, Signal):
            return None
        if not self._is_whole(tensor, note):
            raise InputError(_NOT_WHOLE)
        if note.softmax:
            raise InputError(f"goes on after a {note.softmax}, which can only end a network")
        return note

    def _read(self, result: Any, operand: Any) -> Any:
        """Return an element-wise operand as a signal, or as an array with a value for each unit."""
        if not torch.is_tensor(operand):
            return operand
        if signal := self._signal(operand):
            if operand.numel() != result.numel():
                raise InputError(_NOT_WHOLE)
            return signal
        values = operand.detach().expand(result.shape).reshape(self._n_rows, -1).numpy()
        if np.ptp(values.astype(float), axis=0).any():
            raise InputError("uses values that differ by row, and are not computed by PyTorch")
        return values[0].astype(float)

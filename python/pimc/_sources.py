"""A model as the user gives it, and as the library takes it: a file, or the bytes of one."""

import os
import sys
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from . import _native
from ._errors import UsageError, WrongType

ModelLike: TypeAlias = Any
"""A path, an `onnx.ModelProto` or its bytes, a `torch.nn.Module`, or a `pimc.Model`."""


@dataclass(frozen=True)
class Source:
    """Where a model comes from."""

    name: str
    """Its path, unless it has `data`."""
    data: bytes | None = field(default=None, repr=False)
    loaded: _native.Loaded | None = field(default=None, repr=False)

    @classmethod
    def of(cls, model: ModelLike, example: Any = None, samples: Any = None) -> "Source":
        """A module is exported with `example` or, failing that, with the first of `samples`."""
        if is_module(model):
            from ._export import export

            return cls(type(model).__name__, export(model, example, samples))
        if isinstance(model, type):
            raise WrongType(f"{model.__name__} is a class; give an instance of it")
        if example is not None:
            raise UsageError("example is for a torch.nn.Module; an ONNX model has its own shapes")
        if isinstance(model, str | os.PathLike):
            return cls(os.fsdecode(model))
        if isinstance(model, bytes | bytearray | memoryview):
            return cls("model", bytes(model))
        # What torch.onnx.export returns holds one.
        proto: Any = getattr(model, "model_proto", model)
        if type(proto).__name__ != "ModelProto":
            raise WrongType(
                "a model is a path, an onnx.ModelProto or a torch.nn.Module, "
                f"not {type(model).__name__}"
            )
        name = "".join(c if c.isalnum() or c == "-" else "_" for c in proto.graph.name)
        return cls(name or "model", serialized(proto))

    def lasting(self) -> "Source":
        """The same after a change of the working folder, and in another process."""
        return Source(os.path.abspath(self.name) if self.data is None else self.name, self.data)


def is_module(model: ModelLike) -> bool:
    # Whoever has a module has imported torch.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)


def serialized(proto: Any) -> bytes:
    from google.protobuf.message import EncodeError

    try:
        return bytes(proto.SerializeToString())
    except (EncodeError, ValueError) as cause:
        advice = "save one of over 2 GiB with external data, and give its path"
        raise UsageError(f"the model cannot be serialized ({cause}); {advice}") from cause


def stamp(file: str | os.PathLike[str]) -> object:
    """What writing or replacing a file changes."""
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns

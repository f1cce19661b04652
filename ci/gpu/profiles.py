"""Reads a profile in Chrome's trace format, as `log.profile_step` and torch.profiler write it."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# These give a view or fresh memory, or only pass the call on.
NO_WORK = re.compile(
    r"_?(alias|as_strided|contiguous|detach|(new_)?empty.*|expand.*|(un)?flatten|lift_fresh|move(dim|axis)|narrow"
    r"|numpy_T|permute|reshape.*|resize|resolve_.*|result_type|select|set|slice|split.*|(un)?squeeze|t|to|to_copy"
    r"|transpose|unbind|unfold|(unsafe_)?view.*|has_compatible_shallow_copy_type)_?"
)
# A GPU has one call for each of these, whatever a CPU does inside them.
WHOLE = ("convolution", "native_batch_norm", "_batch_norm", "_foreach", "_fused", "cat", "stack", "nll_loss", "repeat")
# On a GPU, these would make the host wait for it.
READS_VALUES = ("item", "_local_scalar_dense", "is_nonzero", "nonzero", "masked_select", "equal", "_unique2")


@dataclass
class Call:
    name: str
    end: float
    arguments: dict[str, Any]
    inner: list["Call"] = field(default_factory=list)

    def has_bias(self) -> bool:
        """cuDNN leaves a convolution's bias, and its gradient, to another operator."""
        if self.name == "convolution_backward":
            return bool(self.arguments["Concrete Inputs"][-1].endswith("True]"))
        return self.name == "convolution" and bool(self.arguments["Input Dims"][2])

    def operators(self) -> list[str]:
        if self.name.startswith(WHOLE):
            return [self.name, "bias"] if self.has_bias() else [self.name]
        inner = [name for call in self.inner for name in call.operators()]
        return inner if inner or NO_WORK.fullmatch(self.name) else [self.name]

    def tree(self, skipping: tuple[str, ...] = ()) -> Iterator["Call"]:
        if not self.name.startswith(skipping):
            yield self
            for call in self.inner:
                yield from call.tree(skipping)


def memory_order(sizes: list[int], strides: list[int]) -> list[int]:
    return sorted((axis for axis in range(len(sizes)) if sizes[axis] > 1), key=lambda axis: strides[axis])


class Profile:
    def __init__(self, path: str | Path) -> None:
        self.events = json.loads(Path(path).read_text())["traceEvents"]
        self.calls: list[Call] = []  # the outermost ones
        open_calls: dict[int, list[Call]] = {}
        operators = [event for event in self.of_kind("cpu_op") if event["name"].startswith("aten::")]
        for event in sorted(operators, key=lambda event: (event["ts"], -event["dur"])):
            stack = open_calls.setdefault(event["tid"], [])
            while stack and stack[-1].end <= event["ts"]:
                stack.pop()
            call = Call(event["name"].removeprefix("aten::"), event["ts"] + event["dur"], event["args"])
            (stack[-1].inner if stack else self.calls).append(call)
            stack.append(call)

    def of_kind(self, *kinds: str) -> list[dict[str, Any]]:
        return [event for event in self.events if event.get("cat") in kinds]

    def operators(self) -> Counter[str]:
        """Those that compute or copy, each of which launches a kernel on a GPU."""
        return Counter(name for call in self.calls for name in call.operators())

    def operator_count(self) -> int:
        return self.operators().total()

    def layout_copies(self, least_channels: int = 8) -> list[list[int]]:
        """The shapes of the feature maps that were copied into another memory order."""
        shapes = []
        for call in (inner for outer in self.calls for inner in outer.tree() if inner.name == "copy_"):
            sizes, strides = call.arguments["Input Dims"], call.arguments["Input Strides"]
            is_feature_map = len(sizes[0]) > 2 and sizes[0][1] >= least_channels and math.prod(sizes[0][2:]) > 27
            if not is_feature_map or sizes[0] != sizes[1] or not all(strides[1]):  # which would be a broadcast
                continue
            if memory_order(sizes[0], strides[0]) != memory_order(sizes[1], strides[1]):
                shapes.append(sizes[0])
        return shapes

    def value_reads(self) -> list[str]:
        """The operators that read a tensor's values on the host. A CPU's fused optimisers do so, and a GPU's do not."""
        calls = [inner for outer in self.calls for inner in outer.tree(skipping=("_fused_", "_foreach_"))]
        return [call.name for call in calls if call.name in READS_VALUES]

    def peak_memory(self) -> int:
        """The bytes of the device's tensors, beyond those that it held as the step began."""
        events = sorted((event for event in self.events if event["name"] == "[memory]"), key=lambda event: event["ts"])
        device = max(event["args"]["Device Type"] for event in events)  # the CPU is 0
        in_use = peak = 0
        for event in events:
            in_use += event["args"]["Bytes"] if event["args"]["Device Type"] == device else 0
            peak = max(peak, in_use)
        return peak

    def host_waits(self) -> int:
        (step,) = (event for event in self.of_kind("user_annotation") if event["name"] == "step")
        waits = [event for event in self.of_kind("cuda_runtime") if event["name"].endswith("Synchronize")]
        return sum(step["ts"] <= wait["ts"] < step["ts"] + step["dur"] for wait in waits)

    def gpu_seconds(self) -> float:
        """Spent in kernels, which all run on one stream."""
        return float(sum(event["dur"] for event in self.of_kind("kernel")) / 1e6)

"""A backbone's query encoder as an ONNX graph, traced from the code that was trained."""

import logging
import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from thaw_core.models.backbone import BaseBackbone

_ARITHMETIC = {"add", "sub", "rsub", "mul", "div", "rdiv", "truediv", "pow", "rpow"}


class _ExactConstants(TorchFunctionMode):
    """The exporter would round Python's floats to float32, and so change a list now and then."""

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if function.__name__.strip("_") in _ARITHMETIC:
            arguments = [
                torch.tensor(each, dtype=torch.float64) if isinstance(each, float) else each
                for each in arguments
            ]
        return function(*arguments, **(options or {}))


class _QueryEncoder(nn.Module):
    def __init__(self, backbone: BaseBackbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, history: Tensor) -> Tensor:
        with _ExactConstants():
            return self.backbone.query(history)


def export_query_encoder(backbone: BaseBackbone, width: int) -> bytes | None:
    """A graph from one `history`, [events, width] in float64, to its query vector.

    None if the backbone has no `query`.
    """
    if type(backbone).query is BaseBackbone.query:
        return None
    longest = backbone.max_history
    events = {0: torch.export.Dim("events", min=1, max=longest)} if longest > 1 else None
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists torchvision's missing ops
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _QueryEncoder(backbone).eval(),
            (torch.ones(min(2, longest), width, dtype=torch.float64),),
            input_names=["history"],
            dynamic_shapes=(events,),
            verbose=False,
        )
    assert program
    for node in program.model.graph:  # stack traces, which name this machine's paths
        node.metadata_props.clear()
    return program.model_proto.SerializeToString()

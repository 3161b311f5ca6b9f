"""Makes a ScriptModule of whatever module the user has."""

import copy

from torch import nn

from .batches import Call
from .torchscript import ScriptModule, script, trace


def compiled(model: nn.Module, example: Call | None) -> ScriptModule:
    """Scripting keeps control flow, so it comes first. Most models that it rejects can be traced."""
    if isinstance(model, ScriptModule):
        return model
    if model.training:
        raise ValueError("the model is in training mode. Call .eval() on the model first.")
    try:
        return script(model)
    except Exception as error:
        if example is None:
            raise ValueError(
                "the model cannot be scripted, and tracing needs an example. Pass batches, or pass"
                " jitquant.trace(model, example_inputs)."
            ) from error
    args, kwargs = example.copy()
    inputs = {"example_kwarg_inputs": kwargs} if kwargs else {"example_inputs": args}
    return trace(copy.deepcopy(model), **inputs, strict=False, check_trace=False)

"""Applying the kernels to a network, for the length of one call."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import takewhile
from typing import Any

from torch import Tensor, nn

from fewsight.accel.kernels import FIRST_LAYERS, KERNELS, Needs, Step
from fewsight.accel.onednn import OneDNNProducts, suits_onednn
from fewsight.accel.switch import enabled, has_hooks, is_rerouted


@contextmanager
def accelerated(network: nn.Module, *, second_order: bool = False, calls_batch_norm: bool = False) -> Iterator[None]:
    """Within the block, kernels stand in for those layers of ``network`` that they suit. Afterwards it is as it was.

    Neighbours in an ``nn.Sequential`` may be fused into one step, but never a layer that has a hook, so every hook
    fires. As with ``torch.func.functional_call``, no other thread may use the network meanwhile.

    Args:
        network: Any module.
        second_order: The gradient will be differentiated again.
        calls_batch_norm: Every BatchNorm layer must call ``F.batch_norm``, because the caller intercepts it.
    """
    with ExitStack() as undo:
        modules = list(network.modules()) if enabled() else []
        if modules and not any(map(is_rerouted, modules)):
            needs = Needs(second_order, calls_batch_norm)
            for module in modules:
                if type(module) in FIRST_LAYERS or type(module).forward is nn.Sequential.forward:
                    run = _run_sequence if isinstance(module, nn.Sequential) else _run_layer
                    vars(module)["forward"] = partial(run, module, needs)
                    undo.callback(vars(module).pop, "forward", None)
            if enabled("onednn") and suits_onednn(network):
                undo.enter_context(OneDNNProducts())
        yield


def _run_layer(layer: nn.Module, needs: Needs, input: Tensor) -> Tensor:
    step = _first_step([layer], input, needs)
    return type(layer).forward(layer, input) if step is None else step.result


def _run_sequence(sequence: Any, needs: Needs, input: Tensor) -> Tensor:
    layers = list(sequence)
    while layers:
        step = _first_step(list(takewhile(lambda layer: not has_hooks(layer), layers)), input, needs)
        input, done = step or (layers[0](input), 1)
        del layers[:done]
    return input


def _first_step(layers: Sequence[nn.Module], maps: Tensor, needs: Needs) -> Step | None:
    """What the first kernel that suits makes of the first few ``layers``."""
    if not layers or type(layers[0]) not in FIRST_LAYERS or type(maps) is not Tensor or maps.dim() != 4:
        return None
    steps = (kernel(layers, maps, needs) for kernel in KERNELS if enabled(kernel.__name__))
    return next(filter(None, steps), None)

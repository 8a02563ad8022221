"""Transformers' `generate()`: each call is a request, with its prefill and its decode."""

import threading
from typing import Any, Optional, Tuple

from ..recorder import Recorder, label
from .hooks import RAISED, Hooks

_PREFILL, _DECODE = label("prefill", "prefill"), label("decode", "decode")


class _Thread(threading.local):
    depth = 0  # an assistant model generates inside its target's request
    decode = 0  # the range's id


def attach(module: Any, recorder: Recorder, _level: str) -> None:
    hooks, thread = Hooks("transformers", recorder), _Thread()
    torch, owner = hooks.torch, module.GenerationMixin

    def shape_of(tokens: Any) -> Optional[Tuple[int, ...]]:
        """None unless these are sequences of tokens. A TorchFunctionMode must not see the look."""
        with torch._C.DisableTorchFunction():
            is_tokens = torch.is_tensor(tokens) and not tokens.is_floating_point()
            return tuple(tokens.shape) if is_tokens and tokens.dim() == 2 else None

    def begin(model: Any, inputs: Any = None, *_: Any, **kwargs: Any) -> Optional[Tuple[int, int]]:
        """Gives the range's id, and how many tokens of each result are not new."""
        thread.depth += 1
        if thread.depth > 1:
            return None
        prompt = shape_of(kwargs.get("input_ids") if inputs is None else inputs)
        given = prompt
        if getattr(model.config, "is_encoder_decoder", False):
            given = shape_of(kwargs.get("decoder_input_ids")) or (1, 1)
        shapes = f"[[{prompt[0]},{prompt[1]}]]" if prompt else ""
        fields = label("request", "generate", detail=type(model).__name__, shapes=shapes)
        return recorder.start_range(fields), given[1] if given else 0

    def end(begun: Optional[Tuple[int, int]], result: Any) -> None:
        thread.depth -= 1
        if begun is None:
            return
        decode, thread.decode = thread.decode, 0
        hooks.end_range(decode)
        shape = shape_of(getattr(result, "sequences", result))
        if shape and shape[1] >= begun[1]:
            recorder.end_range_with(begun[0], shape[0] * (shape[1] - begun[1]))
        else:
            hooks.end_range(begun[0])

    def begin_prefill(*_args: Any, **_kwargs: Any) -> Any:
        return thread.depth == 1 and not thread.decode and recorder.start_range(_PREFILL)

    def end_prefill(begun: int, result: Any) -> None:
        hooks.end_range(begun)
        if begun and result is not RAISED:
            thread.decode = recorder.start_range(_DECODE)

    hooks.around(owner, "generate", begin, end)
    if hasattr(owner, "_prefill"):  # from Transformers 5
        hooks.around(owner, "_prefill", begin_prefill, end_prefill)

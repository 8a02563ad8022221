"""With `--memory true`, has the recorder follow PyTorch's allocators, and says who holds what.

No reference to a tensor is kept, not even a weak one, which `swap_tensors` would refuse.
"""

import atexit
import ctypes
import os
import sys
from array import array
from typing import Any, Callable, Dict, Iterable, List

from ... import frame_layout
from ...import_hooks import after_import
from ...recorder import Recorder
from ...wrapping import Guard
from . import modules
from .phases import compiling_test, wrap

# As in native/tensors/call_sites.h.
_PARAMETERS, _BUFFERS, _GRADIENTS, _OPTIMIZER = range(1, 5)
_INSTALLED, _FRAMEWORK, _RUNTIME, _OPTIMIZERS_FILE, _DISTRIBUTED_FILE = range(1, 6)
_HOST = -1

# These are libraries wherever they lie, as on a PYTHONPATH or in an editable install.
_FRAMEWORKS = (
    *("torchdata", "torchmetrics", "transformers", "accelerate", "deepspeed", "safetensors"),
    *("lightning", "lightning_utilities", "pytorch_lightning", "megatron.core", "numpy"),
)
_TRIAL_BYTES = 1234
_REFRESH_EVERY = 16  # calls; what lives long may be named late, since a name counts for its life


def record_tensors(torch: Any, recorder: Recorder) -> None:
    if "memory" not in os.environ.get("RANKTAPE_TRACE", "").split(","):
        return
    if int(torch.__version__.split(".")[0]) < 2:
        recorder.diagnostic("memory_not_tracked", "it needs PyTorch 2.0 or later")
        return
    if not frame_layout.enable_lines(recorder):
        recorder.diagnostic("memory_without_lines", sys.version.split()[0])
    _describe_files(torch, recorder)
    if not recorder.function("tensors_start", ctypes.c_int)():
        recorder.diagnostic("memory_not_tracked", "no handler for forks could be registered")
        return
    atexit.register(recorder.function("tensors_stop", None))
    allocators = _Allocators(torch, recorder)
    if not allocators.follow_cpu():
        return
    if torch.backends.cuda.is_built():
        torch.cuda._lazy_call(allocators.follow_cuda)
    _Holders(torch, recorder, allocators.test_cuda).follow()


def _describe_files(torch: Any, recorder: Recorder) -> None:
    """Of the texts that are in a file's path, the last one given decides what the file is."""
    add_text = recorder.function("tensors_add_file_kind", None)

    def add(kind: int, *texts: str) -> None:
        for text in texts:
            add_text(os.fsencode(text), kind)

    def folder_of(module: Any) -> str:
        return os.path.join(os.path.dirname(module.__file__), "")

    def add_framework(module: Any) -> None:
        if getattr(module, "__file__", None):
            add(_FRAMEWORK, folder_of(module))

    add(_RUNTIME, folder_of(os), "<frozen ", "<shim>")
    add(_INSTALLED, "/site-packages/", "/dist-packages/")
    add(_FRAMEWORK, os.path.join(sys.prefix, "bin", ""), "/torchinductor_", "<eval_with_key>")
    home = folder_of(torch)
    add(_RUNTIME, home, folder_of(frame_layout))
    add(_OPTIMIZERS_FILE, home + "optim/")
    add(_DISTRIBUTED_FILE, home + "nn/parallel/distributed.py", home + "distributed/fsdp/")
    for name in _FRAMEWORKS:
        after_import(name, add_framework)


class _Allocators:
    """Attaches to each allocator, and compares what the recorder then sees with what is known."""

    def __init__(self, torch: Any, recorder: Recorder) -> None:
        self._torch, self._recorder = torch, recorder
        self._total = recorder.function("tensors_total", ctypes.c_uint64)
        self._guard = Guard(recorder, "memory_not_tracked", f"of PyTorch {torch.__version__}")
        self._untested_pid = 0  # a fork's child may not ask CUDA

    def _attach(self, name: str) -> None:
        attach = self._recorder.function(name, ctypes.c_char_p)
        refusal = attach(os.fsencode(self._torch._C.__file__))
        if refusal:
            raise RuntimeError(refusal.decode())

    def follow_cpu(self) -> bool:
        """False if nothing can be tracked."""
        is_wrapped = self._guard.call("the CPU's tensors", self._wrap_cpu)
        if is_wrapped and not self._sees_a_trial_tensor():
            self._recorder.function("tensors_stop", None)()
            self._guard.give_up("the tensors", "the self-test's tensor was not seen")
            return False
        return True

    def _wrap_cpu(self) -> bool:
        self._attach("tensors_wrap_cpu")
        return True

    def _sees_a_trial_tensor(self) -> bool:
        before = self._total(_HOST)
        trial = self._torch.empty(_TRIAL_BYTES, dtype=self._torch.uint8, device="cpu")
        during = self._total(_HOST)
        del trial
        return bool(during - _TRIAL_BYTES == before == self._total(_HOST))

    def follow_cuda(self) -> None:
        """PyTorch calls it as the job initialises CUDA, before any tensor is there."""
        self._guard.call("the GPUs' tensors", self._attach_to_cuda)

    def _attach_to_cuda(self) -> None:
        backend = self._torch.cuda.get_allocator_backend()
        if backend != "native":
            raise RuntimeError(f"the allocator is {backend}, not the native one")
        self._attach("tensors_follow_cuda")
        self._untested_pid = os.getpid()

    def test_cuda(self) -> None:
        """A trial tensor would take memory on a GPU of our choice, so the job's own are counted."""
        if not self._untested_pid or self._untested_pid != os.getpid():
            return
        cuda = self._torch.cuda
        if not cuda.is_initialized():  # another thread is doing that
            return
        count_events = self._recorder.function("tensors_events", ctypes.c_uint64)
        events, devices = count_events(), range(cuda.device_count())
        ours = [self._total(device) for device in devices]
        theirs = [cuda.memory_stats(it).get("requested_bytes.all.current", 0) for it in devices]
        if events != count_events() or not any(theirs):  # nothing can be told yet
            return
        self._untested_pid = 0
        if ours != theirs:
            self._recorder.function("tensors_ignore_cuda", None)()
            detail = f"{sum(ours):,} bytes against {sum(theirs):,}"
            self._recorder.diagnostic("memory_miscounted", detail)


class _Holders:
    """Names the tensors of models and optimizers, after a backward pass and around an update."""

    def __init__(self, torch: Any, recorder: Recorder, test_cuda: Callable[[], None]) -> None:
        self._torch, self._recorder, self._test_cuda = torch, recorder, test_cuda
        self._guard = Guard(recorder, "memory_not_tracked", f"of PyTorch {torch.__version__}")
        self._assign_addresses = recorder.function(
            "tensors_assign", None, ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t
        )
        self._passes = 0
        self._updates: Dict[int, int] = {}  # by an optimizer's id

    def follow(self) -> None:
        torch, guard, is_compiling = self._torch, self._guard, compiling_test(self._torch)
        enter = self._recorder.function("tensors_enter_backward", None)
        leave = self._recorder.function("tensors_leave_backward", ctypes.c_uint32)

        def begin_backward(_args: Any, _kwargs: Any) -> None:
            enter()

        def end_backward(_: Any) -> None:
            if not leave():
                guard.call("the gradients", self._after_backward)

        def before_step(optimizer: Any, _args: Any, _kwargs: Any) -> None:
            if not is_compiling():
                guard.call("an optimizer's tensors", self._before_update, (optimizer,))

        def after_step(optimizer: Any, _args: Any, _kwargs: Any) -> None:
            if not is_compiling():
                guard.call("an optimizer's tensors", self._after_update, (optimizer,))

        def on_model(added: List[Any]) -> None:
            guard.call("the parameters", self._name_weights, (added,))

        name = "_engine_run_backward"
        name = name if hasattr(torch.autograd, name) else "backward"
        wrap(torch, torch.autograd, name, begin_backward, end_backward)
        optimizers = sys.modules["torch.optim.optimizer"]
        optimizers.register_optimizer_step_pre_hook(before_step)
        optimizers.register_optimizer_step_post_hook(after_step)
        modules.registry.followers.append(on_model)

    def _name_weights(self, known: List[Any]) -> None:
        self._assign(_PARAMETERS, _members(known, "_parameters"))
        self._assign(_BUFFERS, _members(known, "_buffers"))

    def _after_backward(self) -> None:
        known = modules.registry.modules()
        if _is_due(self._passes):
            self._name_weights(known)
            self._test_cuda()
        self._passes += 1
        self._name_gradients(_members(known, "_parameters"))

    def _before_update(self, optimizer: Any) -> None:
        # A model that is compiled as a function, or master weights, are known only from here.
        parameters = [it for group in optimizer.param_groups for it in group["params"]]
        self._name_gradients(parameters)
        if _is_due(self._updates.get(id(optimizer), 0)):
            self._assign(_PARAMETERS, parameters)
            self._name_state(optimizer)

    def _after_update(self, optimizer: Any) -> None:
        updates = self._updates.get(id(optimizer), 0)
        self._updates[id(optimizer)] = updates + 1
        if _is_due(updates):
            self._name_state(optimizer)

    def _name_state(self, optimizer: Any) -> None:
        states = [it for it in optimizer.state.values() if isinstance(it, dict)]
        self._assign(_OPTIMIZER, [value for state in states for value in state.values()])

    def _name_gradients(self, parameters: List[Any]) -> None:
        tensor_class = self._torch.Tensor
        with self._torch._C.DisableTorchFunction():
            # To ask for the gradient of any other tensor gives a warning.
            leaves = (it for it in parameters if isinstance(it, tensor_class) and it.is_leaf)
            self._assign(_GRADIENTS, [it.grad for it in leaves])

    def _assign(self, holder: int, values: Iterable[Any]) -> None:
        torch, addresses = self._torch, array("Q")
        tensor_class, has_storage = torch.Tensor, torch._C._has_storage
        plain = tensor_class.__torch_dispatch__
        with torch._C.DisableTorchFunction():
            for tensor in values:
                if not isinstance(tensor, tensor_class):
                    continue
                # A subclass that dispatches for itself has no memory. A DTensor has its shard.
                if type(tensor).__torch_dispatch__ is not plain:
                    tensor = getattr(tensor, "_local_tensor", None)
                    if type(tensor) not in (tensor_class, torch.nn.Parameter):
                        continue
                if has_storage(tensor) and (tensor.is_cuda or tensor.is_cpu):
                    start = tensor.data_ptr() - tensor.storage_offset() * tensor.element_size()
                    addresses.append(max(start, 0))
        self._assign_addresses(holder, *addresses.buffer_info())


def _members(known: List[Any], name: str) -> List[Any]:
    """A scripted module keeps these in something other than a dict, and is left out."""
    tables = (module.__dict__.get(name) for module in known)
    return [it for table in tables if isinstance(table, dict) for it in table.values()]


def _is_due(calls: int) -> bool:
    return calls < 2 or calls % _REFRESH_EVERY == 0

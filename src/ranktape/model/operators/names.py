"""What a range's name says, in the ways that PyTorch, TensorFlow, XLA and MXNet write them."""

import enum
import functools
import re
from dataclasses import dataclass


class Role(enum.IntEnum):
    IGNORED = 0
    SCOPE = enum.auto()
    MODULE = enum.auto()
    OPERATOR = enum.auto()  # those within it are part of it
    CONTAINER = enum.auto()  # an operator that runs a piece of the model, whose own still count
    CUDA_CALL = enum.auto()


@dataclass(frozen=True)
class RangeLabel:
    role: Role
    name: str = ""  # as the framework calls it
    path: str = ""  # what it adds to the path; with a leading slash, the whole path
    type: str = ""
    leaf: str = ""  # its own name in the path, where the framework gives each operator one
    members: tuple[str, ...] = ()  # the operators that it stands for
    is_backward: bool = False
    is_update: bool = False  # an optimizer, which is not backward whatever lies around it
    is_node: bool = False  # of autograd: it repeats its forward operator's sequence number
    is_emitted: bool = False  # by emit_nvtx

    @property
    def has_forward(self) -> bool:
        """An autograd function written in C++ leaves no range with its number."""
        return "::CppNode<" not in self.name

    @property
    def stem(self) -> str:
        """Alike for `aten::_log_softmax` and `LogSoftmaxBackward0`."""
        return _NO_STEM.sub("", self.name.rpartition("::")[2].lower())


_WRAPPER = "autograd::engine::evaluate_function: "
_NO_STEM = re.compile(r"_|backward\d*$|forward$")
_NODE = re.compile(r"[A-Z_]\w*Backward\d*|torch::autograd::[A-Z].*")
_CONTAINER = re.compile(
    r"Torch-Compiled Region|(CompiledFunction|CheckpointFunction)(Backward)?$|## Call |forward$"
)
_LIBRARY_OPERATOR = re.compile(r"(aten|c10d|prims?|quantized|torchvision|fbgemm|torch)::\w")
_EMITTED_OPERATOR = re.compile(r"(_\w+|[a-z]\w*)::\w+|triton_\w+|record_param_comms")
_LOOP = re.compile(r"(.*(step|iter|iteration|batch|epoch|request))[ #_:=/-]*\d+(/\d+)?", re.I)
_BACKWARD_SCOPE = re.compile(r"\W*(\w+[ _.])?(backward|bwd)([ _-](pass|step|compute))?\W*", re.I)
_HOOKED_MODULE = re.compile(r"\{'Module': '([^']*)'")
_TENSORFLOW = re.compile(
    r"(?P<type>_?[A-Z]\w*): (?P<node>[\w./>-]+)$"
    r'|\{"op":"(?P<json_type>\w+)","name":"(?P<json_node>[^"]+)"'
    r"|(?P<late_node>[\w.>-][\w./>-]*):(?P<late_type>_?[A-Z]\w*)(#.*)?$"
)
_TENSORFLOW_GRADIENT = re.compile(r"(^|.*?/)(gradient_tape|gradients(_\d+)?)/")
_JAX_GRADIENT = re.compile(r"\b(?:jvp|transpose)\(((?:[^()]|\([^()]*\))*)\)")
_XLA_NUMBER = re.compile(r"(\.\d+)+$")
_MXNET = re.compile(r"(?:^\[?|\},)(\w+)\{name=([^;}]*)")
_MXNET_BACKWARD = "_backward_"
_LONGEST_NAME = 300


def is_of_mxnet(label: str) -> bool:
    return label.startswith(f"nvtx {_MXNET_BACKWARD}")


@functools.lru_cache(1 << 15)
def read_label(label: str, in_mxnet: bool = False) -> RangeLabel:
    """`label` is a kind and a name, as host_rows.sql writes them."""
    kind, _, name = label.partition(" ")
    if kind == "cuda_api":
        return RangeLabel(Role.CUDA_CALL)
    if kind == "module":
        return RangeLabel(Role.MODULE, path="/" + _piece(name).replace(".", "/"))
    if kind == "python":
        return RangeLabel(Role.MODULE, path=_piece(name.removeprefix("nn.Module: ")))
    if kind == "backward":
        return RangeLabel(Role.SCOPE, is_backward=True)
    if kind == "optimizer":
        return RangeLabel(Role.SCOPE, path=_piece(name), is_update=True)
    if kind in ("op", "emitted", "numbered", "nvtx") and _is_pytorch_operator(kind, name):
        return _pytorch_operator(name, is_emitted=kind != "op")
    if kind == "xla":
        return _xla_operator(name[:_LONGEST_NAME])
    if kind == "tensorflow" or (kind == "nvtx" and "/" in name):
        if found := _TENSORFLOW.match(name):
            return _tensorflow_operator(found)
    elif kind == "nvtx" and in_mxnet and name.isidentifier():
        return _mxnet_operator([(name, "")])
    if kind == "nvtx" and (members := _MXNET.findall(name)):
        return _mxnet_operator(members)
    return _scope(name)


def _piece(name: str) -> str:
    return name[:_LONGEST_NAME].replace("/", ".").strip()


def _is_pytorch_operator(kind: str, name: str) -> bool:
    if "#" in name and not name.startswith("## Call "):
        return False
    if kind in ("op", "numbered") or name.startswith(_WRAPPER) or _LIBRARY_OPERATOR.match(name):
        return True
    return kind == "emitted" and bool(_EMITTED_OPERATOR.fullmatch(name) or _NODE.fullmatch(name))


def _pytorch_operator(full_name: str, is_emitted: bool) -> RangeLabel:
    name = full_name.removeprefix(_WRAPPER)[:_LONGEST_NAME]
    is_wrapper = full_name.startswith(_WRAPPER)
    is_node = is_wrapper or bool(_NODE.fullmatch(name))
    is_container = bool(_CONTAINER.match(name))
    # DDP's and FSDP's hooks run beside AccumulateGrad, and are operators of their own.
    if is_wrapper and (is_container or name.endswith("::AccumulateGrad")):
        return RangeLabel(Role.SCOPE, is_backward=True, is_emitted=is_emitted)
    is_hashed = name.startswith("## Call ")
    type_ = "CompiledFxGraph" if is_hashed else name.removeprefix("aten::")
    return RangeLabel(
        Role.CONTAINER if is_container else Role.OPERATOR,
        name,
        path=_piece(name) if is_container and not is_hashed else "",
        type=_piece(type_.removeprefix("torch::autograd::")),
        members=(name,),
        is_backward=is_node,
        is_node=is_node,
        is_emitted=is_emitted,
    )


def _tensorflow_operator(found: re.Match[str]) -> RangeLabel:
    type_ = found["type"] or found["json_type"] or found["late_type"]
    node = (found["node"] or found["json_node"] or found["late_node"])[:_LONGEST_NAME]
    # A gradient is named after its forward node, so that both get the same path.
    forward, is_backward = _TENSORFLOW_GRADIENT.subn("", node, count=1)
    path, _, leaf = forward.replace("_grad/", "/").rpartition("/")
    return RangeLabel(Role.OPERATOR, node, f"/{path}", type_, leaf, (type_,), bool(is_backward))


def _xla_operator(name: str) -> RangeLabel:
    """From `jit(f)/transpose(jvp(dense))/dot_general`, or `MODULE/INSTRUCTION`."""
    # JAX wraps a scope's name in its transformations. Without them both directions have one path.
    forward, count = name.partition("[")[0], 1
    while count:
        forward, count = _JAX_GRADIENT.subn(r"\1", forward)
    *scopes, leaf = forward.split("/")
    type_, path = _XLA_NUMBER.sub("", leaf), "/" + "/".join(filter(None, scopes))
    return RangeLabel(Role.OPERATOR, name, path, type_, leaf, (type_,), "transpose(" in name)


def _mxnet_operator(members: list[tuple[str, str]]) -> RangeLabel:
    """MXNet runs stretches of a graph in bulk, under one range."""
    types = tuple(type_ for type_, _ in members)
    first, last = (
        _piece(member[1].removesuffix("_backward")) for member in (members[0], members[-1])
    )
    is_bulk = len(members) > 1
    return RangeLabel(
        Role.OPERATOR,
        ",".join(types)[:_LONGEST_NAME],
        type="bulk" if is_bulk else types[0].removeprefix(_MXNET_BACKWARD),
        leaf=f"{first}..{last}" if is_bulk else first,
        members=types,
        is_backward=any(type_.startswith(_MXNET_BACKWARD) for type_ in types),
    )


def _scope(name: str) -> RangeLabel:
    if hooked := _HOOKED_MODULE.match(name):
        return RangeLabel(Role.MODULE, path="/" + _piece(hooked[1]).replace(".", "/"))
    # DLProf's own markers are dicts, which repeat what emit_nvtx says.
    if name.startswith(("ProfilerStep", "{")):
        return RangeLabel(Role.IGNORED)
    name = name[:_LONGEST_NAME]
    counted = _LOOP.fullmatch(name)
    path = _piece(counted[1] if counted else name.removeprefix("layer:"))
    if path.startswith("Optimizer."):
        return RangeLabel(Role.SCOPE, path=path.partition("#")[2] or path, is_update=True)
    return RangeLabel(Role.SCOPE, path=path, is_backward=bool(_BACKWARD_SCOPE.fullmatch(name)))

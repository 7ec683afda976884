"""A network's description in the message."""

from typing import Any, get_args

from boundlm.codec.arithmetic import Coder
from boundlm.codec.tensors import code_text
from boundlm.predictors.network.specs import MAX_DEPTH, ROLES, STRUCTURES, NetworkSpec, Start
from boundlm.support.errors import InputError

_STARTS = get_args(Start)
_ESCAPE = MAX_DEPTH + 1
_STYLES = ("gpt2", "rotary")
_COPYING = {"style": "rotary", "layers": 128}
"""More layers than a network may have. The real number follows."""


class _FieldCoder:
    """Codes the fields of a record, given as a dictionary that is empty when decoding."""

    def __init__(self, coder: Coder, known: dict[str, Any] | None) -> None:
        self.coder, self.values = coder, dict(known or {})

    def choice(self, name: str, options: tuple[Any, ...], bits: int) -> Any:
        index = self.coder.fixed(options.index(self.values.get(name, options[0])), bits)
        if index >= len(options):
            raise InputError(f"it has an unknown {name}")
        self.values[name] = options[index]
        return options[index]

    def natural(self, name: str) -> int:
        self.values[name] = self.coder.natural(self.values.get(name) or 0)
        return int(self.values[name])

    def size(self, name: str) -> None:
        """A positive number as odd x 2**k, since sizes are mostly round."""
        value = self.values.get(name, 1)
        twos = self.coder.natural((value & -value).bit_length() - 1)
        odd = 2 * self.coder.natural(value >> (twos + 1)) + 1
        self.values[name] = odd << min(twos, 64)


def code_spec(coder: Coder, spec: NetworkSpec | None) -> NetworkSpec:
    """A decoder passes None."""
    top = _FieldCoder(coder, None if spec is None else spec.model_dump())
    start = top.choice("start", _STARTS, 2)
    if start == "scratch":
        shape = _FieldCoder(coder, top.values.get("architecture"))
        copies = shape.values.get("style") == "copying"
        lead = _FieldCoder(coder, _COPYING if copies else shape.values)
        lead.choice("style", _STYLES, 1)
        lead.size("layers")
        if lead.values == _COPYING:
            shape.values["style"] = "copying"
            shape.size("layers")
        else:
            shape.values |= lead.values
        shape.size("width")
        shape.size("heads")
        top.values["architecture"] = shape.values
    if start == "checkpoint":
        top.values["config"] = code_text(coder, top.values.get("config", ""))
    # One more than the greatest depth says that an opening token comes first.
    depth = top.values.get("depth", 0)
    top.values["depth"] = coder.natural(depth if top.values.get("opening") is None else _ESCAPE)
    if top.values["depth"] == _ESCAPE:
        top.natural("opening")
        top.values["depth"] = coder.natural(depth)
    top.size("context")
    top.size("stride")
    top.natural("seed")
    top.choice("on_table", (False, True), 1)
    form = _FieldCoder(coder, top.values.get("parameterisation"))
    chosen = form.values.get("roles", ())
    if coder.flag(chosen):
        form.values["roles"] = tuple(role for role in ROLES if coder.flag(role in chosen))
        if form.choice("structure", STRUCTURES, 3) not in ("dense", "monarch"):
            form.size("rank")
        if coder.flag(form.values.get("dimension")):
            form.size("dimension")
    top.values["parameterisation"] = form.values
    return NetworkSpec.checked(top.values, "its network")

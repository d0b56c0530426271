"""A kernel without its weights: its code, and the code that packs them.

Work on constants alone, such as laying a matrix out in panels, is done when a kernel is made from a blueprint. Kernels
that do the same work on the same constants share the result, for as long as any of them exists.
"""

from __future__ import annotations

import base64
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from eqsat_tensor.digests import digest_of
from eqsat_tensor.ir.values import NDArray
from eqsat_tensor.ops.leaves import Literal
from eqsat_tensor.ops.weights import Weight
from eqsat_tensor.runtime.image import Image, aligned, described, from_description
from eqsat_tensor.runtime.kernel import Kernel

_SHARED: weakref.WeakValueDictionary[str, NDArray] = weakref.WeakValueDictionary()


class Derivation(NamedTuple):
    """A call of one of a blueprint's `packers` on some of its values."""

    packer: int
    operands: tuple[int, ...]


@dataclass(frozen=True)
class Blueprint:
    """Values are numbered: first the dense constants of the program, and then the result of each derivation.

    `constants` are the values that the code in `image` reads. No image here holds any data.
    """

    image: Image
    constants: tuple[int, ...]
    packers: tuple[Image, ...]
    derivations: tuple[Derivation, ...]

    def kernel(self, given: Sequence[Literal]) -> Kernel:
        arrays = derive(self.packers, self.derivations, given, self.constants)
        # A weight is known by its object, so that must last as long as anything that was packed from it.
        return Kernel(replace(self.image, constants=arrays), [each for each in given if isinstance(each, Weight)])

    def to_json(self) -> dict[str, Any]:
        images = [[described(each), base64.b64encode(each.code).decode()] for each in (self.image, *self.packers)]
        return {"images": images, "constants": self.constants, "derivations": self.derivations}

    @staticmethod
    def from_json(data: dict[str, Any]) -> Blueprint:
        image, *packers = (from_description(fields, base64.b64decode(code)) for fields, code in data["images"])
        derivations = tuple(Derivation(packer, tuple(operands)) for packer, operands in data["derivations"])
        return Blueprint(image, tuple(data["constants"]), tuple(packers), derivations)


def derive(
    packers: Sequence[Image], derivations: Sequence[Derivation], given: Sequence[Literal], wanted: Sequence[int]
) -> tuple[NDArray, ...]:
    """The values with the `wanted` numbers. Only what no other kernel holds is computed."""
    codes = [digest_of(each.header.results, each.inputs, each.code) for each in packers]
    keys, values = [each.key for each in given], {number: each.array for number, each in enumerate(given)}
    for packer, operands in derivations:
        keys.append(digest_of(codes[packer], *(keys[operand] for operand in operands)))
    needed, missing = set(wanted), []
    for number, derivation in reversed(list(enumerate(derivations, len(given)))):
        if (shared := _SHARED.get(keys[number])) is not None:
            values[number] = shared
        elif number in needed:
            needed.update(derivation.operands)
            missing.append((number, derivation))
    kernels = {packer: Kernel(packers[packer]) for packer in {derivation.packer for _, derivation in missing}}
    for number, (packer, operands) in reversed(missing):
        values[number] = _SHARED.setdefault(keys[number], kernels[packer](*(values[each] for each in operands)))
    for number in wanted:
        if number < len(given) and not isinstance(given[number], Weight):
            shared = _SHARED.get(keys[number])
            values[number] = _SHARED.setdefault(keys[number], aligned(values[number])) if shared is None else shared
    return tuple(values[number] for number in wanted)

"""A kernel without its weights: its code, and the code that packs them."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from eqsat_tensor.ops.leaves import Literal
from eqsat_tensor.ops.weights import Weight
from eqsat_tensor.runtime.image import Image, described, from_description
from eqsat_tensor.runtime.kernel import Kernel
from eqsat_tensor.runtime.packing import Derivation, derive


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
        arrays = derive(self.packers, self.derivations, given, self.constants, self.image.header.threads)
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

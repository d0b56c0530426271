"""The family `algebra`: identities of sums and products that hold over the reals. docs/algebra.md describes them."""

from eqsat_tensor.rules.algebra import additions, chains, exact, merging, scales

RULES = [*chains.RULES, *scales.RULES, *additions.RULES, *merging.RULES]
# What runs before fusion and to the end, as a chain of products needs.
EARLY = frozenset([*RULES, exact.slice_of_product, exact.element_of_product])

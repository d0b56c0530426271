"""The family `algebra`: identities of sums and products that hold over the reals.

docs/guide/algebra.md describes them.
"""

from eqsat_tensor.rules.algebra import additions, chains, exact, merging, scales, winograd

RULES = [*chains.RULES, *scales.RULES, *additions.RULES, *merging.RULES, *winograd.RULES]
EXACT = [*exact.RULES, chains.reassociate_integers]  # in the family `fusion`, since they run at any precision
# What runs before fusion and to the end, as a chain of products needs.
EARLY = frozenset([*RULES, *EXACT]) - {exact.transpose_of_product}

"""Why a search ended."""

import enum


class StopReason(enum.StrEnum):
    """`pruned`: no rule had more to add, but candidates or growing rewrites had been set aside."""

    SATURATED = "saturated"
    PRUNED = "pruned"
    NODE_LIMIT = "node_limit"
    ROUND_LIMIT = "round_limit"
    TIME_LIMIT = "time_limit"

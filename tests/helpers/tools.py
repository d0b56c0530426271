"""What to do when an outside tool is missing."""

import os

import pytest


def missing(reason, whole_module=False):
    if os.environ.get("EQSAT_TENSOR_REQUIRE_TOOLS"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=whole_module)

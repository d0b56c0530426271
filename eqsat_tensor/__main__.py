"""`python -m eqsat_tensor`."""

import sys

from eqsat_tensor.cli import main

sys.exit(main())

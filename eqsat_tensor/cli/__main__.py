"""`python -m eqsat_tensor.cli`."""

import sys

from eqsat_tensor.cli import main

sys.exit(main())

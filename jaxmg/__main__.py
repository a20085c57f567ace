"""``python -m jaxmg`` is the ``jaxmg`` command."""

import sys

from jaxmg._tools.cli import main

sys.exit(main())

"""``python -m jaxmg`` is the ``jaxmg`` command."""

import sys

from jaxmg._tools.command import main

sys.exit(main())

"""With this folder on PYTHONPATH, each process of a run forgets the minor that HINDCAST names, and all later ones."""

import os
import sys
from importlib.util import find_spec

if os.environ.get("HINDCAST") and find_spec("dra_conformance") and "pip" not in sys.orig_argv:
    from hiding import hidden

    KEPT_OPEN = hidden(int(os.environ["HINDCAST"].split(".")[1]))

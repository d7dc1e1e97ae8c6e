"""Whether the tests run on the machine's own kernel, or in `functional.guest`."""

import os

# A guest has OVS's kernel datapath, and whatever else a distribution's kernel has.
IS_GUEST = "SANDBOX_GUEST" in os.environ
# How much longer to wait before giving up.
SLOWNESS = 5 if IS_GUEST else 1

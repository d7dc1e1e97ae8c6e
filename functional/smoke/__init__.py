"""One router's whole life on the real stack, run with each Neutron release."""

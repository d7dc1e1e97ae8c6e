"""What Neutron asks for, and what that means for the kernel. No I/O."""

"""What only a distribution's kernel can show. These run in `functional.guest`."""

# It chooses between threads and eventlet, before Neutron is imported.
import functional.node  # noqa: F401

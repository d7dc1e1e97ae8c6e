"""What the ``router_routes`` plugin and the agent agree on."""

# In a ``sync_routers`` payload, whenever the plugin is on.
PAYLOAD_KEY = "router_routes"
STATUS_TOPIC = "l3-route-agent-routes"
STATUS_RPC_VERSION = "1.0"

DISTANCES = range(1, 256)
WEIGHTS = range(1, 256)
# The classic ``routes`` attribute has these too.
DEFAULT_DISTANCE = 1
DEFAULT_WEIGHT = 1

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

# In an agent's configurations: words that say which routers it leaves on the stock
# classes. Each is a sign, and then a kind, ALL, or the start of an id.
CHOICE_KEY = "l3_route_agent_choice"
LEAVES, TAKES, ALL = " -", " +", "all"
ID_LENGTH = 8

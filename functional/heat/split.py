"""One site, split over the stacks of heat_plugin/examples/split."""

from functional.heat.stacks import example

# Each stack, with those whose resources it names.
NEEDS = {
    "network": (),
    "router": (),
    "gateway": ("router",),
    "interface": ("router", "network"),
    "port": ("network",),
    "floating-ip": ("port",),
    "route": ("router", "port"),
}
# Each stack, with those that have ports on it. Nothing else keeps one from going.
HELD_BY = dict.fromkeys(NEEDS, ()) | {
    "network": ("interface", "port"),
    "router": ("interface",),
}
PATH = {"gateway", "interface"}
ROUTED = "10.200.0.1"


def random_order(rng, after):
    order = []
    while ready := [
        name for name in after if name not in order and set(after[name]) <= set(order)
    ]:
        order.append(rng.choice(ready))
    return order


class SplitSite:
    def __init__(self, heat, name):
        self._heat, self._name = heat, name
        self.stacks, self.ids = {}, {}

    def create(self, part):
        template = example(f"split/{part}")
        known = {f"{kind}_id": value for kind, value in self.ids.items()}
        known["site"] = self._name
        parameters = {n: known[n] for n in template["parameters"] if n in known}
        self.stacks[part] = self._heat.create(template, **parameters)
        self.ids |= self.stacks[part].ids()

    def delete(self, part):
        self.stacks.pop(part).delete()

    def floating_ip(self):
        return self._heat.api.get_ip(self.ids["floating_ip"])

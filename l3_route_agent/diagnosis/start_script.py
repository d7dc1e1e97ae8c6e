"""Judges the script that starts the agent in a container."""

import re

# kolla-ansible writes it into a folder on the container's PATH.
NAME = "neutron-l3-agent-wrapper.sh"


def deletes_routers(script: str) -> bool:
    """Without --force, Neutron's cleaner takes only empty namespaces."""
    commands = re.sub(r"(^|\s)#.*", r"\1", script).replace("\\\n", " ")
    return bool(re.search(r"\bneutron-netns-cleanup\b[^\n;&|]*--force\b", commands))

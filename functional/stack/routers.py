"""What a router of the API has on its node."""

import psutil

PROXY_PORT = 9697


def device_of(port):
    prefix = "qg-" if port.device_owner == "network:router_gateway" else "qr-"
    return prefix + port.id[:11]


def programs_serving(router):
    return {
        process.info["name"]
        for process in psutil.process_iter(["name", "cmdline"])
        if router.id in " ".join(process.info["cmdline"] or [])
    }

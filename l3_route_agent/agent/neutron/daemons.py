"""Stops a router's daemons, whether or not its namespace and object still exist."""

import shutil
import signal
import time
from pathlib import Path
from typing import Any

import psutil
from neutron.agent.l3 import ha_router
from neutron.agent.linux import conntrackd, external_process, keepalived, ra, utils
from neutron.agent.metadata import driver_base

_PATIENCE_SECONDS = 5
_STARTING_SECONDS = 30


class Patient:
    """Takes the place of Neutron's process monitor, for a daemon that starts slowly.

    That would take it for dead until it has written its id, and start a second one.
    """

    def __init__(self, process_monitor: Any) -> None:
        self._process_monitor = process_monitor
        self._deadline = time.monotonic() + _STARTING_SECONDS

    def register(self, uuid: str, service_name: str, daemon: Any) -> None:
        self._daemon = daemon
        self._process_monitor.register(uuid, service_name, self)

    @property
    def active(self) -> bool:
        return time.monotonic() < self._deadline or bool(self._daemon.active)

    def enable(self) -> None:
        self._daemon.enable()


def stop_vrrp(conf: Any, router_id: str, process_monitor: Any) -> None:
    """Returns once they are gone: keepalived's last word starts the failover."""
    folder = Path(conf.ha_confs_path, router_id)
    if not folder.exists():
        return
    for service in (
        (
            ha_router.IP_MONITOR_PROCESS_SERVICE,
            keepalived.KEEPALIVED_SERVICE_NAME,
            conntrackd.CONNTRACKD_SERVICE_NAME,
        )
        if process_monitor
        else ()
    ):
        process_monitor.unregister(router_id, service)

    def manager(name: str, **where: Any) -> Any:
        return external_process.ProcessManager(conf, name, run_as_root=True, **where)

    parent = manager(
        router_id,
        service=keepalived.KEEPALIVED_SERVICE_NAME,
        pids_path=conf.ha_confs_path,
    )
    managers = (
        manager(
            f"{router_id}.monitor",
            service=ha_router.KEEPALIVED_STATE_CHANGE_MONITOR_SERVICE_NAME,
        ),
        parent,
        manager(router_id, pid_file=f"{parent.get_pid_file_name()}-vrrp"),
        manager(router_id, pid_file=str(folder / "conntrackd.pid")),
    )
    for number in (signal.SIGTERM, signal.SIGKILL):
        running = []
        for each in managers:
            if each.active and (process := _process(each.pid)):
                running.append(process)
                each.disable(sig=str(int(number)), delete_pid_file=False)
        psutil.wait_procs(running, _PATIENCE_SECONDS)
    for each in managers:
        Path(each.get_pid_file_name()).unlink(missing_ok=True)
    shutil.rmtree(folder)


def stop_radvd(conf: Any, router_id: str, process_monitor: Any) -> None:
    """Neutron would signal it from the namespace, which may have lost its name."""
    if process_monitor:
        process_monitor.unregister(router_id, ra.RADVD_SERVICE_NAME)
    external_process.ProcessManager(
        conf, router_id, service=ra.RADVD_SERVICE_NAME, run_as_root=True
    ).disable()
    utils.remove_conf_files(conf.ra_confs, router_id)


def stop_metadata_proxy(conf: Any, router_id: str, process_monitor: Any) -> None:
    if process_monitor:
        process_monitor.unregister(router_id, driver_base.METADATA_SERVICE_NAME)
    external_process.ProcessManager(
        conf, router_id, service=driver_base.HAPROXY_SERVICE, run_as_root=True
    ).disable(sig=str(int(signal.SIGTERM)))


def _process(pid: int | None) -> psutil.Process | None:
    try:
        return psutil.Process(pid) if pid else None
    except psutil.NoSuchProcess:
        return None

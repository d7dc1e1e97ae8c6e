"""Has Ansible work out what a release of kolla-ansible would deploy on one node."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import yaml

from functional.kolla import releases

_CLOUD = {
    "ansible_python_interpreter": sys.executable,
    "kolla_action": "deploy",
    "kolla_internal_vip_address": "192.0.2.100",
    # Working it out takes an Ansible collection that PyPI does not have alone.
    "kolla_same_external_internal_vip": True,
    "ansible_facts": {
        "hostname": "node",
        "os_family": "Debian",
        "processor_vcpus": 2,
        "eth0": {"ipv4": {"address": "192.0.2.1"}},
    },
}


def render(release, settings, files=(), host_file=None):
    """`settings` stands for globals.yml, and `files` for those of globals.d."""
    share = release / "share/kolla-ansible"
    passwords = yaml.safe_load((share / "etc_examples/kolla/passwords.yml").read_text())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part in ("roles", "group_vars", "filter_plugins", "library"):
            (folder / part).symlink_to(share / "ansible" / part)
        playbook = shutil.copy(Path(__file__).with_name("render_settings.yml"), folder)
        inventory = shutil.copy(share / "ansible/inventory/all-in-one", folder)
        if host_file:
            (folder / "host_vars").mkdir()
            shutil.copy(host_file, folder / "host_vars/localhost.yml")
        variables = {
            **dict.fromkeys(passwords, "secret"),
            **_CLOUD,
            **_expressions_of_tasks(folder / "roles"),
            **settings,
            "result": f"{folder}/result.json",
        }
        (folder / "globals.yml").write_text(yaml.safe_dump(variables))
        releases.run(
            release,
            *("-m", "ansible", "playbook", playbook),
            f"--inventory={inventory}",
            *(f"--extra-vars=@{each}" for each in (folder / "globals.yml", *files)),
            ANSIBLE_HOME=name,
            ANSIBLE_REMOTE_TMP=name,
            LC_ALL="C.UTF-8",
        )
        return json.loads((folder / "result.json").read_text())


def _expressions_of_tasks(roles):
    """From tasks that need an engine to run, so that Kolla's own text is evaluated."""

    def tasks(file):
        return yaml.safe_load((roles / file).read_text())

    def passed(file, variable):
        containers = (task.get("kolla_container", {}) for task in tasks(file))
        environments = (each.get("environment", {}) for each in containers)
        return [each[variable] for each in environments if variable in each]

    (ports,) = (
        task["with_together"]
        for task in tasks("openvswitch/tasks/post-config.yml")
        if task["kolla_toolbox"]["module_name"].endswith("openvswitch_port")
    )
    return {
        "kollas_migration_at_deploy": passed(
            "neutron/tasks/bootstrap_service.yml", "NEUTRON_BOOTSTRAP_SERVICES"
        ),
        "kollas_migration_at_upgrade": passed(
            "neutron/tasks/rolling_upgrade.yml", "NEUTRON_ROLLING_UPGRADE_SERVICES"
        ),
        "kollas_ports": ports,
    }

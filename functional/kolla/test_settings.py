"""What each release of kolla-ansible deploys, with our settings and without."""

import configparser
import functools
import tempfile
from pathlib import Path

import testtools
from oslo_config import cfg

from functional.kolla import deployment, releases
from functional.kolla.releases import CHECKOUT, OUR_FILES
from l3_route_agent.diagnosis import start_script
from l3_route_agent.model.uplink import Pair

# An operator's own choices, which ours must keep or knowingly replace.
GLOBALS = {
    "enable_neutron_agent_ha": "yes",
    "enable_neutron_vpnaas": "yes",
    "neutron_agents_wrappers": "no",
    "neutron_extra_volumes": ["/theirs:/theirs"],
}
RUN_FOLDER = "/run/openvswitch:/run/openvswitch:shared"


@functools.cache
def before_and_after(release):
    files = sorted(OUR_FILES.glob("l3-route-agent*.yml"))
    return (
        deployment.render(release, GLOBALS),
        deployment.render(release, GLOBALS, files, OUR_FILES / "gateway-host.yml"),
    )


def each_release():
    for release in releases.FOLDERS:
        yield release.name, *before_and_after(release)


def options(rendered):
    """As Neutron would read them."""
    conf = cfg.ConfigOpts()
    conf.register_opts([cfg.ListOpt("service_plugins"), cfg.StrOpt("state_path")])
    conf.register_opt(cfg.ListOpt("extensions"), "agent")
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("neutron.conf", "l3_agent.ini")]
        for file in files:
            file.write_text(rendered[file.name])
        conf([f"--config-file={file}" for file in files], default_config_dirs=[])
    return conf


def our_entry_point(group, module=""):
    setup = configparser.ConfigParser()
    setup.read(CHECKOUT / "setup.cfg")
    lines = setup["options.entry_points"][group].strip().splitlines()
    (name,) = (each.split()[0] for each in lines if module in each)
    return name


class SettingsTest(testtools.TestCase):
    def test_our_extension_joins_the_others(self):
        ours = our_entry_point("neutron.agent.l3.extensions")
        for name, _, after in each_release():
            self.assertEqual(["vpnaas", ours], options(after).agent.extensions, name)

    def test_our_plugin_joins_the_others(self):
        ours = our_entry_point("neutron.service_plugins", "server.routes")
        for name, before, after in each_release():
            theirs = options(before).service_plugins
            self.assertEqual([*theirs, ours], options(after).service_plugins, name)

    def test_a_deploy_and_both_halves_of_an_upgrade_migrate_our_tables(self):
        projects = f"neutron-vpnaas {our_entry_point('neutron.db.alembic_migrations')}"
        for name, _, after in each_release():
            self.assertEqual([projects], after["migrated_at_deploy"], name)
            self.assertEqual([projects] * 2, after["migrated_at_upgrade"], name)

    def test_ovss_run_folder_joins_the_other_volumes(self):
        for name, before, after in each_release():
            theirs, ours = (
                set(filter(None, e["agent"]["volumes"])) for e in (before, after)
            )
            self.assertIn(RUN_FOLDER, ours - theirs, name)
            self.assertEqual(set(), theirs - ours, name)

    def test_doctor_finds_the_cleanup_that_our_settings_remove(self):
        for name, before, after in each_release():
            command = before["start"]["command"]
            self.assertEqual(f"/usr/local/bin/{start_script.NAME}", command, name)
            self.assertTrue(start_script.deletes_routers(before["script"]), name)
            self.assertFalse(start_script.deletes_routers(after["script"]), name)

    def test_keepalived_gets_the_agents_image_and_doctor_can_see_it(self):
        for name, _, after in each_release():
            agent = after["agent"]
            self.assertEqual(
                "true", agent["environment"]["KOLLA_NEUTRON_WRAPPERS"], name
            )
            self.assertEqual(agent["image"], agent["environment"]["KOLLA_IMAGE"], name)
            self.assertEqual("host", agent["pid_mode"], name)

    def test_our_state_and_the_namespaces_outlive_the_container(self):
        for name, _, after in each_release():
            volumes, state = after["agent"]["volumes"], options(after).state_path
            self.assertIn(f"neutron_metadata_socket:{state}/", volumes, name)
            self.assertIn("/run/netns:/run/netns:shared", volumes, name)

    def test_a_deploy_wants_our_patch_port_in_the_bridge_and_not_the_nic(self):
        patches = Pair("br-ex", "eth1").patches.items()
        (patch,) = (port for port, (bridge, _) in patches if bridge == "br-ex")
        for name, before, after in each_release():
            self.assertEqual([["br-ex"], ["eth1"]], before["ports"], name)
            self.assertEqual([["br-ex"], [patch]], after["ports"], name)

"""The Dockerfiles that each release of Kolla makes with our override."""

import configparser
import functools
import json
import re
import tempfile
from pathlib import Path

import testtools

from functional.kolla import releases
from functional.kolla.releases import CHECKOUT, OUR_FILES

OURS = (
    f"--config-file={OUR_FILES}/kolla-build.conf",
    f"--template-override={OUR_FILES}/template-override.j2",
)
INSTALLS_NFT = r"(?m)^RUN .*\b(apt-get|dnf) .*\binstall\b.* nftables\b"


@functools.cache
def render(release, base, *arguments):
    script = Path(__file__).with_name("render_images.py")
    with tempfile.TemporaryDirectory() as folder:
        # The older releases keep their templates in share/, which SNAP leads to.
        output = releases.run(
            release,
            *(script, f"--base={base}", f"--work-dir={folder}", *arguments),
            SNAP=str(release),
        )
    return json.loads(output)


def dockerfile(image):
    """With each instruction on one line."""
    return image["files"]["Dockerfile"].replace("\\\n", " ")


def each_build():
    for release in releases.FOLDERS:
        for base in ("rocky", "ubuntu"):
            yield f"{release.name} on {base}", render(release, base, *OURS)


class ImageTest(testtools.TestCase):
    def test_the_agents_image_has_nft_by_our_override_alone(self):
        for build, images in each_build():
            self.assertRegex(
                dockerfile(images["neutron-l3-agent"]), INSTALLS_NFT, build
            )
        for release in releases.FOLDERS:
            for image in render(release, "ubuntu").values():
                self.assertNotRegex(dockerfile(image), INSTALLS_NFT, release.name)

    def test_the_agent_and_the_server_inherit_our_package(self):
        for build, images in each_build():
            base = images["neutron-base"]
            self.assertIn(
                ("local", "/etc/kolla/l3-route-agent.tar", True),
                [(p["type"], p["source"], p["enabled"]) for p in base["plugins"]],
                build,
            )
            self.assertRegex(
                dockerfile(base), r"pip [^&]*install [^&]*/plugins/\*", build
            )
            for name in ("neutron-l3-agent", "neutron-server"):
                self.assertIn("/neutron-base:", images[name]["parent"], build)

    def test_root_copies_our_filter_from_where_pip_puts_it(self):
        setup = configparser.ConfigParser()
        setup.read(CHECKOUT / "setup.cfg")
        (installed,) = (
            f"{folder}/{Path(files).name}"
            for folder, files in setup["options.data_files"].items()
            if files.endswith(".filters")
        )
        for build, images in each_build():
            venv = re.search(
                r"-m venv \S+ (/\S+)", dockerfile(images["openstack-base"])
            )
            as_root, _ = dockerfile(images["neutron-l3-agent"]).split("\nUSER neutron")
            self.assertIn(
                f" {venv[1]}/{installed} /etc/neutron/rootwrap.d/\n", as_root, build
            )
            self.assertIn(
                f"exec_dirs={venv[1]}/bin,", dockerfile(images["neutron-base"])
            )

    def test_keepaliveds_container_has_the_agents_image_and_our_script(self):
        """The script is under state_path, which is on this volume."""
        for build, images in each_build():
            wrapper = images["neutron-base"]["files"]["keepalived"]
            self.assertRegex(wrapper, r"(?m)^\s+\$\{KOLLA_IMAGE\} \\$", build)
            self.assertIn(
                "neutron_metadata_socket:/var/lib/neutron/kolla", wrapper, build
            )

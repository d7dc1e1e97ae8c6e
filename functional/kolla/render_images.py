"""Has Kolla render Neutron's Dockerfiles, and prints each image as JSON.

    render_images.py KOLLA_BUILD_ARGUMENT...

`kolla-build --template-only` would call on a container engine, and render every image.
"""

import json
import sys
from pathlib import Path
from unittest import mock

from kolla.common import config
from kolla.image import kolla_worker
from oslo_config import cfg


def main(arguments):
    conf = cfg.ConfigOpts()
    config.parse(conf, arguments, default_config_files=[])
    with mock.patch.object(kolla_worker.engine, "getEngineClient"):
        worker = kolla_worker.KollaWorker(conf)
    worker.setup_working_dir()
    worker.find_dockerfiles()
    worker.docker_build_paths = [
        path
        for path in worker.docker_build_paths
        if Path(path).name
        in ("openstack-base", "neutron-base", "neutron-l3-agent", "neutron-server")
    ]
    worker.create_dockerfiles()
    worker.build_image_list()
    images = {
        image.name: {
            "parent": image.parent_name,
            "plugins": image.plugins,
            "files": {
                file.name: file.read_text()
                for file in Path(image.path).iterdir()
                if file.is_file()
            },
        }
        for image in worker.images
    }
    print(json.dumps(images))


if __name__ == "__main__":
    main(sys.argv[1:])

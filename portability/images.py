"""Node images that are laid out as the official ones are, in a registry on the machine's loopback."""

import shlex
import tempfile
from pathlib import Path

from dra_conformance.cluster.images import binaries, node_image
from dra_conformance.config.version import Version
from portability.machine import Machine

REPOSITORY = "localhost:5000/kindest/node"

# The images wait in containerd's store, CDI is off, and kind finds a network and a storage manifest to apply.
# The kubelet keeps to the cgroupfs driver, since the systemd driver is not steady on cgroup v1.
_LAY_OUT = """
containerd --config /dev/null &> /dev/null &
for images in /kind/images/*/; do
    tar -C "$images" -c manifest.json blobs | ctr --namespace k8s.io images import --no-unpack - > /dev/null
done
kill $! && wait
rm -r /kind/images/* && touch /kind/images/imported
ln -sf /dev/null /etc/systemd/system/node-images.service
sed -i /enable_cdi/d /etc/containerd/config.toml
sed -i 's/ --config=/ --cgroup-driver=cgroupfs&/' /etc/systemd/system/kubelet.service
mkdir /kind/manifests
for what in cni storage; do
    printf 'apiVersion: v1\\nkind: ConfigMap\\nmetadata: {name: %s}\\n' $what > /kind/manifests/default-$what.yaml
done
test ! -e /kind/programs
"""


def publish(machine: Machine, version: Version) -> str:
    """Returns its name with tag and digest. No engine has the image afterwards."""
    programs = binaries.packaged(version)
    name = f"{REPOSITORY}:{version}"
    with tempfile.TemporaryDirectory(dir=machine.root / "tmp") as scratch:
        archive = node_image.write_archive(programs, Path(scratch), linked=False).relative_to(machine.root)
        machine.sh(f"docker load --input /{archive}")
    base = node_image.image_name(programs)
    machine.sh(f"docker run --name=base --privileged --entrypoint=bash {base} -ec {shlex.quote(_LAY_OUT)}")
    machine.sh(f"""docker commit --change='ENTRYPOINT ["/usr/local/bin/node-boot"]' --change='CMD []' base {name}""")
    digest = machine.sh(f"docker push {name} | grep -o 'sha256:[0-9a-f]*'").strip()
    machine.sh(f"docker rm base && docker rmi {name} {base}")
    return f"{name}@{digest}"

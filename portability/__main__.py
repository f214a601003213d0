"""Exits 0 only if every path passes."""

import argparse
import sys

from dra_conformance.base.errors import HarnessError
from dra_conformance.base.process import CommandFailed, tail
from dra_conformance.base.progress import step
from dra_conformance.base.signals import interruptible
from dra_conformance.cluster.images.node_image import why_cannot_assemble
from portability.machine import booted
from portability.paths import User

_PLANS = {
    "quick": [User.without_the_right_to_docker, User.on_docker],
    "all": [
        User.without_the_right_to_docker,
        User.on_podman,
        User.upgrade_from_a_mirror,
        User.whole_lane_on_docker,
        User.on_an_existing_cluster,
    ],
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="make portability ARGS=", description=__doc__)
    parser.add_argument("plan", nargs="?", choices=list(_PLANS), default="all")
    paths = _PLANS[parser.parse_args().plan]
    if obstacle := why_cannot_assemble():
        parser.error(f"a user's machine must be set up, but {obstacle}")
    try:
        with interruptible(), booted() as machine:
            with step("Setting up the user's account, engine and registry"):
                user = User(machine)
            for path in paths:
                with step(title := path.__name__.replace("_", " ").capitalize()):
                    print(f"ok  {title}: {path(user)}", flush=True)
    except HarnessError as error:
        print(f"FAIL  {tail(error.output, 80) if isinstance(error, CommandFailed) else error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""The program in every test container: open the devices, say which there are, and wait or exit.

With an argument it exits at once with that status. It runs as a bare script, and imports little, to start fast.
"""

import os
import signal
import stat
import sys
import time


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    for name, value in sorted(os.environ.items()):
        if name.startswith("DRA_DEVICE_"):
            path, _, facts = value.partition(" ")
            try:
                opened = stat.S_ISFIFO(os.fstat(os.open(path, os.O_RDONLY | os.O_NONBLOCK)).st_mode)
            except OSError:
                opened = False
            print("device" if opened else "missing", facts)
    print("end of devices", flush=True)
    if len(sys.argv) > 1:
        sys.exit(int(sys.argv[1]))
    while True:
        time.sleep(3600)


if __name__ == "__main__":
    main()

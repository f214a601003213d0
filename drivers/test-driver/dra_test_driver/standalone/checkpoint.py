"""What the driver must remember across a restart: the devices that each claim holds."""

import json
from pathlib import Path

from dra_test_driver import Json


class Checkpoint:
    def __init__(self, path: Path | None) -> None:
        """With no path it is kept in memory alone."""
        self._path = path
        self.claims: dict[str, Json] = json.loads(path.read_text()) if path and path.exists() else {}

    def put(self, uid: str, entry: Json | None) -> None:
        others = {key: value for key, value in self.claims.items() if key != uid}
        self.claims = others | ({uid: entry} if entry else {})
        if self._path:
            draft = self._path.with_suffix(f".{id(self.claims)}")
            draft.write_text(json.dumps(self.claims))
            draft.replace(self._path)

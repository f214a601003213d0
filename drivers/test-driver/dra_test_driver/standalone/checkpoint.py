"""What the driver must remember across a restart: the devices that each claim holds."""

import json
import logging
from pathlib import Path
from threading import get_ident

from dra_test_driver import Json


class Checkpoint:
    def __init__(self, path: Path, defect: str | None) -> None:
        self._path = path
        self._defect = defect
        self.claims: dict[str, Json] = {}
        self._is_unusable = False
        try:
            self.claims = json.loads(path.read_text()) if path.exists() else {}
        except json.JSONDecodeError:
            if defect in ("writes-in-place", "dies-on-damage"):
                raise
            self._is_unusable = defect == "refuses-after-damage"
            logging.error("%s is damaged, so no claim is known to be prepared", path)

    def put(self, uid: str, entry: Json | None) -> None:
        """If the file cannot be written, nothing changes."""
        if self._is_unusable:
            raise OSError(f"{self._path} is damaged")
        claims = {key: value for key, value in self.claims.items() if key != uid} | ({uid: entry} if entry else {})
        if self._defect != "forgets":
            draft = self._path if self._defect == "writes-in-place" else self._path.with_suffix(f".{get_ident()}")
            draft.write_text(json.dumps(claims))
            draft.replace(self._path)
        self.claims = claims

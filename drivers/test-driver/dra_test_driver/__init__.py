"""A DRA driver for tests. One process on each node hosts any number of drivers."""

from typing import Any

Json = dict[str, Any]

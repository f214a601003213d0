"""Take the path of an ordinary user for real. `make portability` runs it."""

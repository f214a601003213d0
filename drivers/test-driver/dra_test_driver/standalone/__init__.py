"""The test driver as an ordinary DRA driver: one name, fixed devices, a checkpoint, and no control API."""

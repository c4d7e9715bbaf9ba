"""A loopback proxy that records calls and injects faults: one core, and a handler per protocol."""

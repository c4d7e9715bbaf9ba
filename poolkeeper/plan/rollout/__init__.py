"""How a new version replaces the old: by replicas, or by a router's traffic."""

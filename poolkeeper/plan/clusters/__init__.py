"""Which clusters a pool uses, and how its workers are divided among them."""

"""Starting and signalling workflows when a pool's plan changes."""

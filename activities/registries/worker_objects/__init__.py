"""The built-in registry: a Worker object for each pod."""

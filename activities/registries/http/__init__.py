"""A scheduler behind Poolkeeper's HTTP registry API."""

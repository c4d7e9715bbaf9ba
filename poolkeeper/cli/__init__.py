"""The `poolkeeper` command."""

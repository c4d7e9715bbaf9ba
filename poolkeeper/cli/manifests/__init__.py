"""Reading users' YAML and JSON files, and the dry run of them behind `poolkeeper plan`."""

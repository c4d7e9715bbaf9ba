"""`poolkeeper status`: the report on a pool, its tables, and watching it for changes."""

"""What Poolkeeper is compared with: the same writes, made with no workflow in between."""

"""The resources that users write, and the names and marks that Poolkeeper gives to things."""

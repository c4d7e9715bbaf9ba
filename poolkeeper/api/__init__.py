"""The resources that users write, as pydantic models, and the names and labels of things."""

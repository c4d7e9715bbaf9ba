"""Workers and their claims in Redis or Valkey."""

"""What a pool's status and the Temporal UI say."""

"""What autoscaled pools learn from their queues, and of the pools that share their work."""

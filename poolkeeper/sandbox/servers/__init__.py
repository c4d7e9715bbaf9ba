"""How each server is configured and started: Kubernetes, Temporal, Valkey and RabbitMQ."""

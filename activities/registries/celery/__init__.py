"""Celery workers on Redis or RabbitMQ, asked and stopped by remote control commands."""

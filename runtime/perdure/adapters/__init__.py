"""Makes an agent that was written for another framework durable. Each module has an extra of its name."""

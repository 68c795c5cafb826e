"""What the periodic tasks do: tend the queue, expire idle pages and forget old runs."""

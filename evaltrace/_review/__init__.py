"""Review by people: the queue, its page, and golden runs."""

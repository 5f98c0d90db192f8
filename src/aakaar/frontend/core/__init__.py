"""What every op stands on: a tensor's state, capture, views, writes and gradient history."""

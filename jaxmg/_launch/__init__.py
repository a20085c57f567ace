"""From the user's arrays to each device's view: arguments, placement, batches and donation."""

"""Other libraries' parameters as ours, with their defaults filled in. None of them has to be installed."""

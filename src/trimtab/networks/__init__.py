"""Networks as plain pytrees with `init` and `apply`."""

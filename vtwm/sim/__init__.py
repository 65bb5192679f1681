"""Task conditions, the simulators and the runner that executes any controller on any of them."""

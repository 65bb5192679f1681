"""The task, its hand-written controllers, outcomes and certificates."""

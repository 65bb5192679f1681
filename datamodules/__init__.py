"""LightningDataModules and the one implementation of trajectory splits."""

"""Learned controllers: their networks, LightningModules and runtime. Nothing here imports a simulator."""

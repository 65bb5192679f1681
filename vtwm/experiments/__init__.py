"""What joins controllers, simulators and trained models: collections, evaluations, sweeps and the study."""

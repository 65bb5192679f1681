"""Model-predictive control on the default world model's rollouts. It knows no task."""

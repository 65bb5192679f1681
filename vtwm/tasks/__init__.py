"""Tasks: what a robot is to do, in which scenes, and how an episode is judged."""

"""The lifting task: a two-finger hand lifts an object without crushing or dropping it."""

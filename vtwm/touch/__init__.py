"""Touch as sensors give it: pads with taxels, or with a gel that a camera watches. It needs no torch."""

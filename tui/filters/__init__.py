"""Line filters for terminals with a poor font or few colours. No widget knows of them."""

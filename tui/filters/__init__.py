"""Line filters that adapt the finished screen to terminals with a poor font or few colours."""

"""The k-means task, which runs the algorithm in `gputui.engine.kmeans` as a job."""

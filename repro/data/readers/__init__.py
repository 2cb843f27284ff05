"""One reader for each way of laying out labelled images."""

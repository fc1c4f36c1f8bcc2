"""A lending library that knows nothing of scalelab. A loan has a fee, which a worker charges."""

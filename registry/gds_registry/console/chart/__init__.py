"""Charts of a result's columns. The server draws them as SVG, so they need no script."""

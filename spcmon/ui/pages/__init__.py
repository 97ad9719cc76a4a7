"""One file a page. Each has a function from a `View` to a `Page`."""

"""The streamz graph, and what drives it: replay here and in `spread`, monitors in `live`."""

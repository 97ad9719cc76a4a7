"""The streamz graph, and what drives it: replay and the live loop."""

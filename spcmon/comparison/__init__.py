"""Measures spcmon against other recognisers and the standard charts, on labelled episodes."""

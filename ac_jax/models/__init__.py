"""Function approximators behind one small interface, and the `Agent` made of them."""

"""One adapter from gymnax to one `Transition` type, and the textbook's tasks."""

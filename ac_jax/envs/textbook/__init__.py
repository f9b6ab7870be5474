"""The tasks of Sutton & Barto and of the course, as gymnax environments."""

"""A backbone and a head put together from a recipe, and the file that holds them."""

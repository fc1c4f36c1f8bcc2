"""Products, carts and the storefront."""

"""Keeps the Python names of earlier releases working. The product itself uses none of them."""

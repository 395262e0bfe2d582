"""Telling whether two pictures are copies of one: a hash finds candidates, and a small sketch confirms them."""

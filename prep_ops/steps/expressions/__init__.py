"""Giving users' SQL expressions their columns: finding what each name means, and feeding them the rows."""

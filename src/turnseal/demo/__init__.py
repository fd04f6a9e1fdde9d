"""The refund shop: one attack and one honest customer, with and without the guard."""

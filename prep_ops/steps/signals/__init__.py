"""The steps between the parts' stages and `select`: find the values that the store lacks, and measure those.

Signals are no stages. A stage's result goes with its part, and is made again when gc merges that; a signal's values
are found by content, and outlive any part.
"""

"""An event's words, as a row of numbers that ends with NaN. Each number fits a float32:

field (5 bits) | whether it follows the word before in one text (1 bit) | hash of the field and the word (18 bits)
"""

import numpy as np

from driftchain.models.arrays import Singles

MOST_WORDS = 128  # of one event
HASH_BITS, FIELDS = 18, 32
FOLLOWS, FIELD_UNIT = 1 << HASH_BITS, 2 << HASH_BITS


def fields_of(words: Singles) -> Singles:
    """NaN where there is no word."""
    fields: Singles = np.floor(words / np.float32(FIELD_UNIT))
    return fields

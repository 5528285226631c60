"""The pretrained text encoder, which maps any text to a vector, and the cache of its vectors."""

"""Text handling: normalization, words and stems, contact details, and the TensorFlow tokenizer."""

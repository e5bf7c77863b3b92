"""The decoders of row formats, and the inference of their columns' types."""

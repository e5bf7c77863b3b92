"""Row formats: the encoders, and in `reading` the decoders."""

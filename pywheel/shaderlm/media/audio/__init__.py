"""Sound: decoding, features and encoders."""

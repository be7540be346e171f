"""The estimators, and the decoder and guards that they are made of."""

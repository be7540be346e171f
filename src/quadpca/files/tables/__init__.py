"""Tables of text: find what each line is, then cut the rows into cells."""

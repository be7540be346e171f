"""Tables of any format: which lines are rows, and which columns are values, ids or labels.

A format's reader gives a `RawTable`. `roles` picks candidate columns from its names and types,
`rows` turns each shard's cells into numbers, and `joining` fixes the roles once all are read.
"""

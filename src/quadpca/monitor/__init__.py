"""`Monitor`: alarms on rows that are unlike a plant's history.

`fitting` turns a history into a `Detector`, which holds one `Mode` for each operating mode and
computes each row's statistics. `verdicts` turns those statistics into alarms and blame.
"""

"""Reading the record: verifying it, asking it why, replaying it and exporting it. All are views of the journal."""

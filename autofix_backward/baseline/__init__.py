"""`--new-since`: tells the findings that a revision already had from those that it did not."""

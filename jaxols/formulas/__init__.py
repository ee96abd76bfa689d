"""From a formula's text and a table's typed columns to a design."""

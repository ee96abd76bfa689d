"""Python expressions of columns, such as log(x) and I(lag(x) > 0).

An expression is compiled to a tree of nodes, each of which knows its reach: the rows that it depends on. Only code
that jaxols does not know, such as a caller's own function, is tried on the data to find that out.
"""

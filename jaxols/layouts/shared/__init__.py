"""One design against many responses. The design is factored once, and each response costs a matrix product."""

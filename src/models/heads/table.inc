// A line for each head that `head=` can name. A file of this folder defines its NAME_head().
HEAD(depths)
HEAD(capsules)
HEAD(linear)
HEAD(tokens)
HEAD(positions)

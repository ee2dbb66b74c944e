"""The quantized scan: exact search that prunes rows by bounds from one-byte codes.

At build time, `clustering` divides the rows into clusters, and `assignment` and `quantizer` encode
each row's residual from its cluster's center. At query time, `query` visits the clusters,
`microkernel` compares the codes, and `bounds` turns its sums into bounds on the true distances.
`isa` and `instructions` hold everything that depends on the instruction set.
"""

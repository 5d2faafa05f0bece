"""The primitives as batched tensor operations, for accelerators.

A form gives the results of its kernel, but never reads a value on the host, loops over the batch,
widens the dtype or multiplies matrices (which a global setting may do in low precision). Loops run for
a number of steps that follows from the shapes. Where a kernel would raise, the example becomes NaN.

`xp` is an array API namespace that also has these functions, as PyTorch spells them: `addcmul`,
`cummax`, `cumsum`, `gather`, `lerp`, `linalg.solve_ex`, `log_softmax`, `nan_to_num`, `scatter_add`,
`searchsorted`, `sigmoid` and `softmax`. Each saves several launches. No array is changed in place.
"""

"""The sizes that cases take."""

Sizes = tuple[int, ...]
"""One for each group of dimensions."""

# Around the widths of vectors, warps and blocks.
SHORT = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65)
MIDDLE = (127, 128, 129, 255, 256, 257, 511, 512, 513, 1023, 1024, 1025, 2049)
# Past a block's shared memory, a grid's 65,535 rows, a million, and 65,535 blocks of 256 threads.
LONG = (4099, 16411, 70001, (1 << 20) + 3, (1 << 24) + 1027)
# Triton takes minutes to compile a kernel that holds a longer row in one block.
LONGEST_GPU_ROW = 16411
# These get every trial, and Triton compiles for them. Other sizes are tried where they need no variant of their own.
MAIN = (0, 1, 2, 33, 256, 1025, *LONG)
# Masks give a Triton kernel no code of its own for a tail, so these are all that it gets without a budget.
FOR_TRITON = (*MAIN, 3, 17, 64, 65, 129)
ODD = {1: (1031,), 2: (37, 131), 3: (19, 67, 37)}
MANY_ODD = (7, 5, 19, 13, 3, 11)
SMALL, MODERATE = 1 << 12, 1 << 15
MOST_ELEMENTS, MOST_WORK = {"cpu": 1 << 22, "cuda": 1 << 25}, {"cpu": 1 << 24, "cuda": 1 << 30}


def resized(sizes: Sizes, group: int, size: int) -> Sizes:
    return (*sizes[:group], size, *sizes[group + 1 :])

#include "launch.cuh"

FLOAT_KERNELS(Celu);
FLOAT_KERNELS(CeluInDouble);

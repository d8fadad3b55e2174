#include "launch.cuh"

FLOAT_KERNELS(Add);
FLOAT_KERNELS(AddNumber);

#include "launch.cuh"

FLOAT_KERNELS(Relu);
FLOAT_KERNELS(LeakyRelu);

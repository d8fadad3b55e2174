#include "launch.cuh"

KERNELS(uint8_t, IntegerRange);
KERNELS(uint16_t, IntegerRange);
KERNELS(uint32_t, IntegerRange);
KERNELS(uint64_t, IntegerRange);
FLOAT_KERNELS(RealRange);
KERNELS(double, RealRange);

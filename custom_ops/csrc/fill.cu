#include "launch.cuh"

KERNELS(uint8_t, Fill<uint8_t>);
KERNELS(uint16_t, Fill<uint16_t>);
KERNELS(uint32_t, Fill<uint32_t>);
KERNELS(uint64_t, Fill<uint64_t>);

#include "activations.cuh"

ACTIVATION_KERNELS(__nv_bfloat16);

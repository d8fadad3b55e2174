#include "activations.cuh"

ACTIVATION_KERNELS(float);

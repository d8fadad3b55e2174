#include "activations.cuh"

ACTIVATION_KERNELS(__half);

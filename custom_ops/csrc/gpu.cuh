// All that the kernels ask of CUDA. The tests replace this file and gpu.h to run the same kernels on the host.
//
// A kernel is a struct with kThreads, blocks() and run(block, thread). It may have:
// - `threads`, to start fewer than kThreads;
// - kResidentBlocks, to be given the registers with which this many blocks share a multiprocessor;
// - prefetch(block), which one thread calls while the previous kernel may still be running;
// - a type Shared and stage(block, thread, shared), which the whole block finishes before run(block, thread, shared);
// - a type Shared and, in the place of run, cooperate(block, thread, shared), whose threads wait for each other.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "launch.h"

#define DEVICE __device__ __forceinline__

namespace custom_ops {

template <class T>
DEVICE T load(const T* address) {
  return *address;
}

template <class T>
DEVICE void store(T* address, const T& value) {
  *address = value;
}

// Safe at any time: every write goes through L2, so what lies there cannot go stale.
DEVICE void prefetch_to_l2(const void* address, uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(__cvta_generic_to_global(address)), "r"(bytes));
#endif
}

// The value of the thread whose number differs in the bit `distance`. The whole warp has to call it.
DEVICE float exchange_in_warp(float value, uint32_t distance) { return __shfl_xor_sync(~0u, value, distance); }

DEVICE int count_bits(uint32_t bits) { return __popc(bits); }

DEVICE void wait_for_block() { __syncthreads(); }

template <class Kernel>
inline constexpr int kResidentBlocks = 0;  // the compiler's choice
template <class Kernel>
  requires requires { Kernel::kResidentBlocks; }
inline constexpr int kResidentBlocks<Kernel> = Kernel::kResidentBlocks;

template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads, kResidentBlocks<Kernel>)
    run_kernel(const __grid_constant__ Kernel kernel) {
#if __CUDA_ARCH__ >= 900
  // This grid may have been placed while the one before it still runs. Nothing is read or written until that ends.
  if constexpr (requires { kernel.prefetch(0); }) {
    if (threadIdx.x == 0 && blockIdx.x < tuning::kBlocksThatPrefetch) kernel.prefetch(blockIdx.x);
  }
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  if constexpr (requires { &Kernel::cooperate; }) {
    __shared__ typename Kernel::Shared shared;
    kernel.cooperate(blockIdx.x, threadIdx.x, shared);
  } else if constexpr (requires { typename Kernel::Shared; }) {
    __shared__ typename Kernel::Shared shared;
    kernel.stage(blockIdx.x, threadIdx.x, shared);
    __syncthreads();
    kernel.run(blockIdx.x, threadIdx.x, shared);
  } else {
    kernel.run(blockIdx.x, threadIdx.x);
  }
}

inline void check_cuda(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

// The build holds no PTX, so the code that runs on such a device was compiled with the wait above.
inline bool can_overlap_kernels(int device) {
  thread_local int last_device = -1, major = 0;
  if (device != last_device) check_cuda(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  last_device = device;
  return major >= 9;
}

inline int multiprocessors(int device) {
  thread_local int last_device = -1, count = 0;
  if (device != last_device) check_cuda(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device));
  last_device = device;
  return count;
}

OUT_OF_LINE inline void launch_function(const void* function, const void* argument, uint32_t blocks, uint32_t threads,
                                        Stream stream) {
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;

  cudaLaunchConfig_t config{};
  config.gridDim = blocks;
  config.blockDim = threads;
  config.stream = static_cast<cudaStream_t>(stream.handle);
  config.attrs = &overlap;
  config.numAttrs = can_overlap_kernels(stream.device) ? 1 : 0;
  void* arguments[] = {const_cast<void*>(argument)};
  check_cuda(cudaLaunchKernelExC(&config, function, arguments));
}

template <class Kernel>
void launch_blocks(const Kernel& kernel, uint32_t blocks, uint32_t threads, Stream stream) {
  launch_function(reinterpret_cast<const void*>(run_kernel<Kernel>), &kernel, blocks, threads, stream);
}

}  // namespace custom_ops

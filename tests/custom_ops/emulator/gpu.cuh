// Replaces csrc/gpu.cuh: runs a kernel's threads one after the other on the host, and records what they touch.
#pragma once

#include <typeinfo>

#include "fibers.h"
#include "launch.h"

#define DEVICE inline

// Mirrors Trace in conftest.py.
struct Trace {
  const char* kernel;
  int64_t launches, misaligned, bytes_stored, element_loads;
  uintptr_t lowest_load, end_of_loads;
};

extern "C" {
__attribute__((weak, visibility("default"))) Trace trace;
}

namespace custom_ops {

__attribute__((noinline)) inline void record_load(const void* address, size_t bytes) {
  const auto at = reinterpret_cast<uintptr_t>(address);
  trace.misaligned += at % bytes != 0;
  trace.element_loads += bytes != kVectorBytes;
  trace.lowest_load = trace.lowest_load ? std::min(trace.lowest_load, at) : at;
  trace.end_of_loads = std::max(trace.end_of_loads, at + bytes);
}

template <class T>
T load(const T* address) {
  record_load(address, sizeof(T));
  T value;
  memcpy(static_cast<void*>(&value), static_cast<const void*>(address), sizeof value);
  return value;
}

inline void prefetch_to_l2(const void* address, uint32_t bytes) {
  record_load(address, kVectorBytes);
  record_load(static_cast<const char*>(address) + bytes - kVectorBytes, kVectorBytes);
}

template <class T>
void store(T* address, const T& value) {
  trace.misaligned += reinterpret_cast<uintptr_t>(address) % sizeof(T) != 0;
  trace.bytes_stored += sizeof(T);
  memcpy(static_cast<void*>(address), &value, sizeof value);
}

inline int count_bits(uint32_t bits) { return __builtin_popcount(bits); }

inline void wait_for_block() { Fibers::of_this_thread().yield(); }

inline float exchange_in_warp(float value, uint32_t distance) {
  Fibers& fibers = Fibers::of_this_thread();
  thread_local float offered[2][Fibers::kMost];
  float* all = offered[fibers.round() % 2];
  const uint32_t thread = fibers.current();
  all[thread] = value;
  fibers.yield();
  return all[thread ^ distance];
}

inline int multiprocessors(int) { return 2; }

template <class Kernel>
void launch_blocks(const Kernel& kernel, uint32_t blocks, uint32_t threads, Stream) {
  trace.kernel = typeid(Kernel).name();
  ++trace.launches;
  if (blocks == 0 || threads > Kernel::kThreads) throw std::runtime_error("a GPU would refuse this launch");
  for (uint32_t block = 0; block < blocks; ++block) {
    if constexpr (requires { kernel.prefetch(0); }) kernel.prefetch(block);
    if constexpr (requires { typename Kernel::Shared; }) {
      typename Kernel::Shared shared;
      memset(static_cast<void*>(&shared), 0xff, sizeof shared);  // NaN, so that reading what was not staged shows
      if constexpr (requires { &Kernel::cooperate; }) {
        Fibers::of_this_thread().run(threads, [&](uint32_t thread) { kernel.cooperate(block, thread, shared); });
      } else {
        for (uint32_t thread = 0; thread < threads; ++thread) kernel.stage(block, thread, shared);
        for (uint32_t thread = 0; thread < threads; ++thread) kernel.run(block, thread, shared);
      }
    } else {
      for (uint32_t thread = 0; thread < threads; ++thread) kernel.run(block, thread);
    }
  }
}

}  // namespace custom_ops

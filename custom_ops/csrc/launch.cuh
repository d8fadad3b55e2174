// Launches the kernel that a plan calls for. Included by each operation's .cu file, which names its functors.
#pragma once

#include "kernels.cuh"
#include "ragged_tiles.cuh"
#include "tiles.cuh"

namespace custom_ops {

template <class T, class Functor>
void launch(const Plan& whole, const Functor& functor, Stream stream) {
  const auto start = [&]<class Kernel>(const Kernel& kernel) {
    uint32_t threads = Kernel::kThreads;
    if constexpr (requires { kernel.threads; }) threads = kernel.threads;
    launch_blocks(kernel, kernel.blocks(), threads, stream);
  };
  constexpr bool kHasRows = !kIsIndexed<Functor> && !requires { Functor::kComputeBound; };
  for_each_part(whole, [&](const Plan& plan) {
    const Path path = choose_path(plan);
    if (path == Path::kFlat) return start(Flat<T, Functor>(plan, functor));
    if constexpr (kHasRows) {
      if (path == Path::kWholeRows) return start(WholeRows<T, Functor>(plan, functor));
      if (path == Path::kRaggedRows) return start(RaggedRows<T, Functor>(plan, functor));
    }
    if constexpr (kHasRows && Functor::kInputs > 0) {
      if (path == Path::kVectorTiles) return start(Tiles<T, Functor, Vector>(plan, functor));
      if (path == Path::kElementTiles) return start(Tiles<T, Functor, T>(plan, functor));
    }
    if constexpr (kHasRows && Functor::kInputs == 1) {
      if (path == Path::kNarrowTiles) return start(Tiles<T, Functor, Vector, true>(plan, functor));
      if (path == Path::kRaggedTiles) return start(RaggedTiles<T, Functor>(plan, functor));
    }
    start(Elements<T, Functor>(with_channels_together(plan), functor));
  });
}

}  // namespace custom_ops

#define KERNELS(T, Functor) \
  template void custom_ops::launch<T>(const custom_ops::Plan&, const custom_ops::Functor&, custom_ops::Stream)

#define FLOAT_KERNELS(Functor)     \
  KERNELS(__half, Functor);        \
  KERNELS(__nv_bfloat16, Functor); \
  KERNELS(float, Functor)

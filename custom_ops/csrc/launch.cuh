// Launches the kernel that a plan calls for. Included by the .cu files, which name the functors.
#pragma once

#include "kernels.cuh"
#include "ragged_tiles.cuh"
#include "tiles.cuh"

namespace custom_ops {

// For every path but the flat one and that of whole rows.
template <class T, class Functor>
void start_irregular(Path path, const Plan& plan, const Functor& functor, Stream stream) {
  if constexpr (!kIsIndexed<Functor>) {
    if (path == Path::kRaggedRows) return start(RaggedRows<T, Functor>(plan, functor), stream);
  }
  if constexpr (Functor::kInputs == 1 || Functor::kInputs == 2) {
    if (path == Path::kVectorTiles) return start(Tiles<T, Functor, Vector>(plan, functor), stream);
    if (path == Path::kElementTiles) return start(Tiles<T, Functor, T>(plan, functor), stream);
  }
  if constexpr (Functor::kInputs == 1) {
    if (path == Path::kNarrowTiles) return start(Tiles<T, Functor, Vector, true>(plan, functor), stream);
    if (path == Path::kRaggedTiles) return start(RaggedTiles<T, Functor>(plan, functor), stream);
  }
  start(Elements<T, Functor>(with_channels_together(plan), functor), stream);
}

template <class T, class Functor>
void launch(const Plan& whole, const Functor& functor, Stream stream) {
  for_each_part(whole, [&](const Plan& plan) {
    const Path path = choose_path(plan);
    if (path == Path::kFlat) return start(Flat<T, Functor>(plan, functor), stream);
    if constexpr (!kIsIndexed<Functor>) {
      if (path == Path::kWholeRows) return start(WholeRows<T, Functor>(plan, functor), stream);
    }
    start_irregular<T>(path, plan, functor, stream);
  });
}

}  // namespace custom_ops

#define KERNELS(T, Functor) \
  template void custom_ops::launch<T>(const custom_ops::Plan&, const custom_ops::Functor&, custom_ops::Stream)

#define FLOAT_KERNELS(Functor)     \
  KERNELS(__half, Functor);        \
  KERNELS(__nv_bfloat16, Functor); \
  KERNELS(float, Functor)

// Launches the kernels of the norms and softmax.
#pragma once

#include <utility>
#include <vector>

#include "column_totals.cuh"
#include "rows.cuh"

namespace custom_ops {

template <class T, class Functor>
void launch_rows(const RowPlan& plan, const Functor& functor, Stream stream) {
  const bool whole = plan.holds_whole_vectors();
  for_each_part(plan.rows, [&](const Plan& part) {
    if (whole) return start(Rows<T, Functor, false>(plan, part, functor, multiprocessors(stream.device)), stream);
    start(Rows<T, Functor, true>(plan, part, functor, multiprocessors(stream.device)), stream);
  });
}

template <class T, bool kRagged, class Functor>
void launch_with_sums(const RowPlan& plan, Functor functor, const ColumnSums& wanted, Stream stream) {
  std::vector<RowsAndColumns<T, Functor, kRagged>> kernels;
  int64_t teams = 0;
  for_each_part(plan.rows, [&](const Plan& part) {
    teams += kernels.emplace_back(plan, part, functor, multiprocessors(stream.device)).teams;
  });
  const int64_t columns = Functor::kColumnSums * plan.width;
  const int64_t groups = teams > tuning::kMaxRowsOfColumnTotals ? tuning::kGroupsOfColumnTotals : 0;
  const bool chunked = kernels[0].layout.chunks > 1;
  float* const partial_sums = wanted.scratch((teams + groups) * columns + (chunked ? 2 * plan.rows.count() : 0));
  float* const of_groups = partial_sums + teams * columns;

  if (chunked) {
    functor.means = of_groups + groups * columns;
    RowPlan reduction = plan;
    for (const int k : {kResult, kThird}) {
      reduction.rows.data[k] = nullptr;
      for (int d = 0; d < plan.rows.rank; ++d) reduction.rows.dims[d].stride[k] = 0;
    }
    launch_rows<T>(reduction, functor, stream);
  }
  float* next = partial_sums;
  for (auto& kernel : kernels) {
    kernel.functor = functor;
    kernel.partial_sums = std::exchange(next, next + kernel.teams * columns);
    start(kernel, stream);
  }
  if (groups) start(ColumnTotals<float>(partial_sums, teams, columns, groups, of_groups, nullptr, columns), stream);
  start(ColumnTotals<T>(groups ? of_groups : partial_sums, groups ? groups : teams, columns, 1,
                        static_cast<T*>(wanted.of_weight), static_cast<T*>(wanted.of_bias), plan.width),
        stream);
}

template <class T, class Functor>
void launch_rows_and_columns(const RowPlan& plan, const Functor& functor, const ColumnSums& wanted, Stream stream) {
  if (plan.holds_whole_vectors()) return launch_with_sums<T, false>(plan, functor, wanted, stream);
  launch_with_sums<T, true>(plan, functor, wanted, stream);
}

}  // namespace custom_ops

#define ROW_KERNELS(T, Functor) \
  template void custom_ops::launch_rows<T>(const custom_ops::RowPlan&, const custom_ops::Functor&, custom_ops::Stream)

#define NORM_BACKWARD_KERNELS(T, Functor)                                                                     \
  ROW_KERNELS(T, Functor);                                                                                    \
  template void custom_ops::launch_rows_and_columns<T>(const custom_ops::RowPlan&, const custom_ops::Functor&, \
                                                       const custom_ops::ColumnSums&, custom_ops::Stream)

#define FOR_FLOATS(KERNELS, Functor) \
  KERNELS(__half, Functor);          \
  KERNELS(__nv_bfloat16, Functor);   \
  KERNELS(float, Functor)

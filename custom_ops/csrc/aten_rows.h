// aten's forms of the norms and softmax, as aten_forms.h has those of the elementwise operations.
#pragma once

#include "aten_output.h"
#include "row_ops.h"

namespace custom_ops::aten {

using Maybe = std::optional<Tensor>;

inline const Tensor* if_given(const Maybe& tensor) { return tensor ? if_defined(*tensor) : nullptr; }

inline bool all_go_with(const Tensor& x, std::initializer_list<const Tensor*> others) {
  return std::all_of(others.begin(), others.end(), [&](const Tensor* each) { return !each || goes_with(*each, x); });
}

template <bool kCentered>
struct Normalizing {
  static bool serve(Output& out, const Tensor& x, c10::SymIntArrayRef shape, const Maybe& weight, const Maybe& bias,
                    double eps) {
    return serve_any(out, x, C10_AS_INTARRAYREF_SLOW(shape), if_given(weight), if_given(bias), eps);
  }

  static bool serve(Output& out, const Tensor& x, c10::IntArrayRef shape, const Maybe& weight,
                    std::optional<double> eps) {
    return serve_any(out, x, shape, if_given(weight), nullptr, eps.value_or(FLT_EPSILON));
  }

  static bool serve_any(Output& out, const Tensor& x, c10::IntArrayRef shape, const Tensor* weight, const Tensor* bias,
                        double eps) {
    if (!out.takes_floats(x) || x.numel() == 0 || !all_go_with(x, {weight, bias})) return false;
    check_norm(x, shape, weight, bias);
    const Norm norm{kCentered, static_cast<int64_t>(shape.size()), eps, 0};
    at::DimVector sizes(x.sizes());
    std::fill(sizes.end() - norm.dims, sizes.end(), 1);
    const Tensor rstd = allocate(sizes, x, at::kFloat), mean = kCentered ? allocate(sizes, x, at::kFloat) : Tensor();
    const Statistics statistics{rstd.mutable_data_ptr<float>(), kCentered ? mean.mutable_data_ptr<float>() : nullptr};
    return out.give({normalize(norm, x, weight, bias, nullptr, statistics)[0], kCentered ? mean : rstd, rstd});
  }
};

struct NormalizingBackward {
  static bool serve(Output& out, const Tensor& grad, const Tensor& x, c10::SymIntArrayRef shape, const Tensor& mean,
                    const Tensor& rstd, const Maybe& weight, const Maybe& bias, std::array<bool, 3> wanted) {
    if (!all_go_with(x, {if_given(bias)}) || (wanted[2] && !if_given(bias))) return false;
    return serve_any(out, grad, x, C10_AS_INTARRAYREF_SLOW(shape), &mean, rstd, if_given(weight), wanted);
  }

  static bool serve(Output& out, const Tensor& grad, const Tensor& x, c10::IntArrayRef shape, const Tensor& rstd,
                    const Maybe& weight, std::array<bool, 2> wanted) {
    return serve_any(out, grad, x, shape, nullptr, rstd, if_given(weight), {wanted[0], wanted[1], false});
  }

  static bool serve_any(Output& out, const Tensor& grad, const Tensor& x, c10::IntArrayRef shape, const Tensor* mean,
                        const Tensor& rstd, const Tensor* weight, std::array<bool, 3> wanted) {
    if (!out.takes_floats(x) || x.numel() == 0 || !all_go_with(x, {&grad, weight})) return false;
    if (!is_plain(rstd) || (mean && !is_plain(*mean)) || (wanted[1] && !weight)) return false;
    check_norm(x, shape, weight, nullptr);
    const Norm norm{mean != nullptr, static_cast<int64_t>(shape.size()), 0, 0};
    const int64_t rows = rows_of(x, norm.dims);
    const Statistics statistics{floats_of(rstd, x, rows), mean ? floats_of(*mean, x, rows) : nullptr};
    return out.give(norm_backward(norm, grad, nullptr, x, weight, statistics, wanted));
  }
};

// Along another dimension than the last, ours turns the tensor there and back, and torch's does not have to.
struct Softmaxing {
  static bool is_last(const Tensor& x, int64_t dim) { return dim == -1 || dim == std::max<int64_t>(x.dim() - 1, 0); }

  static bool serve(Output& out, const Tensor& x, int64_t dim, bool to_float) {
    return out.takes_floats(x) && !to_float && is_last(x, dim) && out.give({softmax(x, dim)});
  }

  static bool serve(Output& out, const Tensor& grad, const Tensor& result, int64_t dim, ScalarType source) {
    if (!out.takes_floats(result) || !goes_with(grad, result) || source != result.scalar_type()) return false;
    return is_last(result, dim) && out.give({softmax(result, dim, &grad)});
  }
};

}  // namespace custom_ops::aten

#include "kernels/reductions.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reductions.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include "kernels/math-inl.h"
#include "kernels/overlapping-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

/// Cuts the rows of each matrix into `parts` equal parts, and calls `body(tag, starts...)` for each part. The tag suits
/// runs of `count` values.
template <typename Body, typename... Matrices>
HWY_INLINE void for_each_part(std::size_t count, std::size_t parts, const Body& body, Matrices... matrices) {
  if (parts == 0) return;
  const std::size_t rows = std::min({matrices.rows...});
  ((matrices.columns /= parts), ...);
  with_widest_tag(count, [&](auto tag) HWY_ATTR {
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::size_t part = 0; part < parts; ++part) body(tag, (matrices.row(row) + part * matrices.columns)...);
    }
  });
}

/// Returns the greater value in each lane, or NaN if either is.
template <typename Vector>
HWY_INLINE Vector greater_of(Vector a, Vector b) {
  return keeping_nan(a, hn::IfThenElse(hn::Gt(a, b), a, b));
}

/// Returns the greatest of `count` values, or NaN if there is one.
template <typename Tag>
HWY_INLINE float max_of_run(Tag tag, std::size_t count, const float* values) {
  const std::size_t last = count - hn::Lanes(tag);
  auto most = hn::LoadU(tag, values + last);
  for (std::size_t at = 0; at < last; at += hn::Lanes(tag)) most = greater_of(hn::LoadU(tag, values + at), most);
  return hn::AllFalse(tag, hn::IsNaN(most)) ? hn::GetLane(hn::MaxOfLanes(tag, most)) : NAN;
}

/// Folds each group's vectors into one with `combine`, which starts from `initial`.
template <typename Combine>
HWY_INLINE void fold_vectors(VectorGroups shape, ConstMatrix x, float initial, const Combine& combine, Matrix out) {
  const auto fold = [&](auto tag, const float* vectors, float* results) HWY_ATTR {
    write_run(tag, shape.size, false, results, [&](std::size_t at) HWY_ATTR {
      auto result = hn::Set(tag, initial);
      for (std::size_t i = 0; i < shape.count; ++i)
        result = combine(hn::LoadU(tag, vectors + i * shape.size + at), result);
      return result;
    });
  };
  for_each_part(shape.size, shape.groups, fold, x, out);
}

HWY_FLATTEN void sum_vectors_simd(VectorGroups shape, ConstMatrix x, Matrix out) {
  const auto add = [](auto a, auto b) HWY_ATTR { return hn::Add(a, b); };
  if (shape.size > 1 || shape.count == 0) return fold_vectors(shape, x, 0, add, out);
  const auto sum = [&](auto tag, const float* run, float* result)
                       HWY_ATTR { *result = sum_of_run(tag, shape.count, run); };
  for_each_part(shape.count, shape.groups, sum, x, out);
}

HWY_FLATTEN void sum_vectors_backward_simd(VectorGroups shape, ConstMatrix gradient, bool adds, Matrix out) {
  const auto repeat_value = [&](auto tag, const float* value, float* run) HWY_ATTR {
    const auto repeated = hn::Set(tag, *value);
    write_run(tag, shape.count, adds, run, [&](std::size_t /*at*/) HWY_ATTR { return repeated; });
  };
  if (shape.size == 1) return for_each_part(shape.count, shape.groups, repeat_value, gradient, out);
  const auto repeat_vector = [&](auto tag, const float* vector, float* vectors) HWY_ATTR {
    const auto load = [&](std::size_t at) HWY_ATTR { return hn::LoadU(tag, vector + at); };
    for (std::size_t i = 0; i < shape.count; ++i) write_run(tag, shape.size, adds, vectors + i * shape.size, load);
  };
  for_each_part(shape.size, shape.groups, repeat_vector, gradient, out);
}

HWY_FLATTEN void max_vectors_simd(VectorGroups shape, ConstMatrix x, Matrix out) {
  const auto greater = [](auto a, auto b) HWY_ATTR { return greater_of(a, b); };
  if (shape.size > 1) return fold_vectors(shape, x, -INFINITY, greater, out);
  const auto max = [&](auto tag, const float* run, float* result)
                       HWY_ATTR { *result = max_of_run(tag, shape.count, run); };
  for_each_part(shape.count, shape.groups, max, x, out);
}

HWY_FLATTEN void max_vectors_backward_simd(VectorGroups shape, ConstMatrix x, ConstMatrix greatest,
                                           ConstMatrix gradient, Matrix out) {
  const auto to_first_value = [&](auto tag, const float* run, const float* most, const float* own,
                                  float* sums) HWY_ATTR {
    for (std::size_t next = 0; next < shape.count; next += hn::Lanes(tag)) {
      const std::size_t at = std::min(next, shape.count - hn::Lanes(tag));
      const std::intptr_t lane = hn::FindFirstTrue(tag, hn::Eq(hn::LoadU(tag, run + at), hn::Set(tag, *most)));
      if (lane < 0) continue;
      sums[at + static_cast<std::size_t>(lane)] += *own;
      break;
    }
  };
  if (shape.size == 1) return for_each_part(shape.count, shape.groups, to_first_value, x, greatest, gradient, out);
  const auto to_first_vector = [&](auto /*tag*/, const float* vectors, const float* most, const float* own,
                                   float* sums) HWY_ATTR {
    for_each_vector(shape.size, [&](auto tag, std::size_t at) HWY_ATTR {
      const auto sought = hn::LoadU(tag, most + at);
      auto left = hn::LoadU(tag, own + at);
      for (std::size_t place = at; place < shape.count * shape.size; place += shape.size) {
        const auto is_found = hn::Eq(hn::LoadU(tag, vectors + place), sought);
        add_to(tag, hn::IfThenElseZero(is_found, left), sums + place);
        left = hn::IfThenZeroElse(is_found, left);
      }
    });
  };
  for_each_part(1, shape.groups, to_first_vector, x, greatest, gradient, out);
}

HWY_FLATTEN void softmax_vectors_simd(std::size_t size, ConstMatrix x, Matrix out) {
  const auto lower = [&](auto tag, const float* logits, float* lowered) HWY_ATTR {
    const auto most = hn::Set(tag, max_of_run(tag, size, logits));
    write_run(tag, size, false, lowered,
              [&](std::size_t at) HWY_ATTR { return hn::Sub(hn::LoadU(tag, logits + at), most); });
  };
  const auto exponentiate = [](auto tag, auto lowered) HWY_ATTR { return exp_of(tag, lowered); };
  const auto normalize = [&](auto tag, float* shares) HWY_ATTR {
    const auto factor = hn::Set(tag, 1 / sum_of_run(tag, size, shares));
    write_run(tag, size, false, shares,
              [&](std::size_t at) HWY_ATTR { return hn::Mul(hn::LoadU(tag, shares + at), factor); });
  };
  // In a pass of their own, the exponentials fill the widest vectors whatever the size, and wait for no reduction.
  for_each_part(size, x.columns / size, lower, x, out);
  map_values(false, out, exponentiate, out);
  for_each_part(size, x.columns / size, normalize, out);
}

HWY_FLATTEN void softmax_vectors_backward_simd(std::size_t size, ConstMatrix shares, ConstMatrix gradient, bool adds,
                                               Matrix out) {
  const auto backward = [&](auto tag, const float* own_shares, const float* own, float* results) HWY_ATTR {
    const auto mean = hn::Set(tag, dot_of_runs(tag, size, own_shares, own));
    write_run(tag, size, adds, results, [&](std::size_t at) HWY_ATTR {
      return hn::Mul(hn::LoadU(tag, own_shares + at), hn::Sub(hn::LoadU(tag, own + at), mean));
    });
  };
  for_each_part(size, out.columns / size, backward, shares, gradient, out);
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(sum_vectors_simd);
HWY_EXPORT(sum_vectors_backward_simd);
HWY_EXPORT(max_vectors_simd);
HWY_EXPORT(max_vectors_backward_simd);
HWY_EXPORT(softmax_vectors_simd);
HWY_EXPORT(softmax_vectors_backward_simd);

void sum_vectors(VectorGroups shape, ConstMatrix x, Matrix out) {
  HWY_DYNAMIC_DISPATCH(sum_vectors_simd)(shape, x, out);
}

void sum_vectors_backward(VectorGroups shape, ConstMatrix gradient, bool adds, Matrix out) {
  HWY_DYNAMIC_DISPATCH(sum_vectors_backward_simd)(shape, gradient, adds, out);
}

void max_vectors(VectorGroups shape, ConstMatrix x, Matrix out) {
  HWY_DYNAMIC_DISPATCH(max_vectors_simd)(shape, x, out);
}

void max_vectors_backward(VectorGroups shape, ConstMatrix x, ConstMatrix greatest, ConstMatrix gradient, Matrix out) {
  HWY_DYNAMIC_DISPATCH(max_vectors_backward_simd)(shape, x, greatest, gradient, out);
}

void softmax_vectors(std::size_t size, ConstMatrix x, Matrix out) {
  HWY_DYNAMIC_DISPATCH(softmax_vectors_simd)(size, x, out);
}

void softmax_vectors_backward(std::size_t size, ConstMatrix shares, ConstMatrix gradient, bool adds, Matrix out) {
  HWY_DYNAMIC_DISPATCH(softmax_vectors_backward_simd)(size, shares, gradient, adds, out);
}

}  // namespace shoal::kernels
#endif

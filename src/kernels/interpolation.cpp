#include "kernels/interpolation.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/interpolation.cpp"
#include <hwy/foreach_target.h>  // must come before highway.h

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

/// Covers the `size` values of a point with calls of `body(tag, start)`. A point has few, so the vectors are short.
template <typename Body>
HWY_INLINE void for_each_part_of_point(std::size_t size, const Body& body) {
  const hn::CappedTag<float, 4> four;
  std::size_t at = 0;
  for (; at + hn::Lanes(four) <= size; at += hn::Lanes(four)) body(four, at);
  for (; at < size; ++at) body(hn::CappedTag<float, 1>(), at);
}

/// Calls `body(tag, row, column, below, share)` for each part of each row's vectors. The part starts at `column` of the
/// row, and lies that `share` of the way from the values at `below` in the curves to those of the next point.
template <typename Body>
HWY_INLINE void for_each_segment(Curves curves, ConstMatrix positions, const Body& body) {
  const auto last = static_cast<float>(curves.points - 1);
  const auto last_segment = static_cast<int>(curves.points - 2);
  for_each_part_of_point(curves.size, [&](auto tag, std::size_t at) HWY_ATTR {
    for (std::size_t row = 0; row < positions.rows; ++row) {
      for (std::size_t curve = 0; curve < curves.count; ++curve) {
        // The vector instructions clamp without a branch. The integer is clamped too, in case the position is NaN.
        const hn::CappedTag<float, 1> one;
        const float position = hn::GetLane(
            hn::Min(hn::Max(hn::LoadU(one, positions.row(row) + curve), hn::Zero(one)), hn::Set(one, last)));
        const auto point =
            HWY_MIN(static_cast<unsigned>(static_cast<int>(position)), static_cast<unsigned>(last_segment));
        body(tag, row, curve * curves.size + at, (curve * curves.points + point) * curves.size + at,
             hn::Set(tag, position - static_cast<float>(point)));
      }
    }
  });
}

void sum_slopes_simd(Curves curves, const float* slopes, float factor, float* sums) {
  for_each_part_of_point(curves.size, [&](auto tag, std::size_t first) HWY_ATTR {
    for (std::size_t curve = 0, at = first; curve < curves.count; ++curve) {
      auto sum = hn::Zero(tag);
      for (std::size_t point = 0; point < curves.points; ++point, at += curves.size) {
        sum = hn::Add(sum, hn::LoadU(tag, slopes + at));
        hn::StoreU(hn::Mul(sum, hn::Set(tag, factor)), tag, sums + at);
      }
    }
  });
}

void sum_slopes_backward_simd(Curves curves, const float* sum_gradients, float factor, float* slope_gradients) {
  for_each_part_of_point(curves.size, [&](auto tag, std::size_t first) HWY_ATTR {
    for (std::size_t curve = 0; curve < curves.count; ++curve) {
      auto sum = hn::Zero(tag);
      for (std::size_t point = curves.points; point-- > 0;) {
        const std::size_t at = (curve * curves.points + point) * curves.size + first;
        sum = hn::Add(sum, hn::LoadU(tag, sum_gradients + at));
        add_to(tag, hn::Mul(sum, hn::Set(tag, factor)), slope_gradients + at);
      }
    }
  });
}

void interpolate_simd(Curves curves, const float* points, ConstMatrix positions, Matrix out) {
  for_each_segment(curves, positions,
                   [=](auto tag, std::size_t row, std::size_t column, std::size_t below, auto share) HWY_ATTR {
                     const auto lower = hn::LoadU(tag, points + below);
                     const auto rise = hn::Sub(hn::LoadU(tag, points + below + curves.size), lower);
                     hn::StoreU(hn::MulAdd(rise, share, lower), tag, out.row(row) + column);
                   });
}

void interpolate_backward_simd(Curves curves, ConstMatrix positions, ConstMatrix gradient, float* point_gradients) {
  for_each_segment(curves, positions,
                   [=](auto tag, std::size_t row, std::size_t column, std::size_t below, auto share) HWY_ATTR {
                     const auto whole = hn::LoadU(tag, gradient.row(row) + column);
                     const auto upper = hn::Mul(whole, share);
                     add_to(tag, hn::Sub(whole, upper), point_gradients + below);
                     add_to(tag, upper, point_gradients + below + curves.size);
                   });
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(sum_slopes_simd);
HWY_EXPORT(sum_slopes_backward_simd);
HWY_EXPORT(interpolate_simd);
HWY_EXPORT(interpolate_backward_simd);

void sum_slopes(const Curves& curves, const float* slopes, float factor, float* sums) {
  HWY_DYNAMIC_DISPATCH(sum_slopes_simd)(curves, slopes, factor, sums);
}

void sum_slopes_backward(const Curves& curves, const float* sum_gradients, float factor, float* slope_gradients) {
  HWY_DYNAMIC_DISPATCH(sum_slopes_backward_simd)(curves, sum_gradients, factor, slope_gradients);
}

void interpolate(const Curves& curves, const float* points, ConstMatrix positions, Matrix out) {
  HWY_DYNAMIC_DISPATCH(interpolate_simd)(curves, points, positions, out);
}

void interpolate_backward(const Curves& curves, ConstMatrix positions, ConstMatrix gradient, float* point_gradients) {
  HWY_DYNAMIC_DISPATCH(interpolate_backward_simd)(curves, positions, gradient, point_gradients);
}

}  // namespace shoal::kernels
#endif

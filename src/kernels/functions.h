#pragma once

#include <cstdint>

#include "kernels/matrix.h"

// These kernels apply a function to each value. With `adds`, a kernel adds to `out`, and otherwise overwrites it.

namespace shoal::kernels {

/// A function of one value and of a constant. `op::Function` says what each kind computes.
struct Function {
  enum class Kind : std::uint8_t {
    kShift,
    kPower,
    kAtLeast,
    kAtMost,
    kGreater,
    kEqual,
    kAbs,
    kFloor,
    kExp,
    kLog,
    kLog1p,
    kLogit,
    kSoftplus,
    kErf,
    kSin,
    kCos,
    kDetach
  };
  static constexpr std::size_t kKinds = static_cast<std::size_t>(Kind::kDetach) + 1;

  Kind kind = Kind::kShift;
  float constant = 0;
};

void apply_function(Function function, ConstMatrix x, Matrix out);

/// Gives `out` the gradient of `x`, from the `result` of `apply_function` and from its `gradient`.
void function_backward(Function function, ConstMatrix x, ConstMatrix result, ConstMatrix gradient, bool adds,
                       Matrix out);

/// Gives `out` the values of `x` where `mask` is not 0, and 0 elsewhere.
void apply_mask(ConstMatrix x, ConstMatrix mask, bool adds, Matrix out);

}  // namespace shoal::kernels

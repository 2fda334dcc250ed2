// The functions of single values, on each SIMD target, against those of <cmath> in double precision.

#include "kernels/functions.h"

#include <cmath>
#include <functional>
#include <numbers>

#include "kernels/layers.h"
#include "support/simd.h"

namespace shoal::kernels {
namespace {

/// A function with its exact values and slopes.
struct FunctionCase {
  Function function;
  std::function<double(double)> value;
  std::function<double(double)> slope;
  double least_scale = 1e-37;  ///< Errors are relative to the exact result, or to this if that is smaller.
};

std::vector<FunctionCase> function_cases() {
  using enum Function::Kind;
  const auto flat = [](double /*x*/) { return 0.0; };
  const auto nearest = [](double x) { return std::clamp<double>(x, 1e-30F, 1 - 0x1p-24); };
  std::vector<FunctionCase> cases = {
      {{kShift, 2}, [](double x) { return x + 2; }, [](double /*x*/) { return 1.0; }},
      {{kAtLeast, 1}, [](double x) { return x < 1 ? 1 : x; }, [](double x) { return x >= 1; }},
      {{kAtMost, 1}, [](double x) { return x > 1 ? 1 : x; }, [](double x) { return x <= 1; }},
      {{kGreater, 1}, [](double x) { return x > 1; }, flat},
      {{kEqual, 1}, [](double x) { return x == 1; }, flat},
      {{kAbs}, [](double x) { return std::abs(x); }, [](double x) { return x > 0   ? 1
                                                                           : x < 0 ? -1
                                                                                   : 0; }},
      {{kFloor}, [](double x) { return std::floor(x); }, flat},
      {{kExp}, [](double x) { return std::exp(x); }, [](double x) { return std::exp(x); }},
      {{kLog}, [](double x) { return std::log(x); }, [](double x) { return 1 / x; }},
      {{kLog1p}, [](double x) { return std::log1p(x); }, [](double x) { return 1 / (1 + x); }},
      {{kLogit},
       [=](double x) { return std::log(nearest(x) / (1 - nearest(x))); },
       [=](double x) { return 1 / (nearest(x) * (1 - nearest(x))); },
       1},
      {{kSoftplus},
       [](double x) { return x > 50 ? x : std::log1p(std::exp(x)); },
       [](double x) { return 1 / (1 + std::exp(-x)); },
       1e-28},
      {{kErf},
       [](double x) { return std::erf(x); },
       [](double x) { return 2 * std::numbers::inv_sqrtpi * std::exp(-x * x); }},
      {{kSin}, [](double x) { return std::sin(x); }, [](double x) { return std::cos(x); }, 0.1},
      {{kCos}, [](double x) { return std::cos(x); }, [](double x) { return -std::sin(x); }, 0.1},
      {{kDetach}, [](double x) { return x; }, flat},
  };
  for (const float c : {2.0F, -1.0F, 0.5F, -0.5F, 3.0F, 1.0F, 0.0F, -2.0F, 0.75F}) {
    // PyTorch takes a root of minus infinity, which `std::pow` does not.
    const auto power = [](double x, double to) { return x < 0 && to != std::floor(to) ? NAN : std::pow(x, to); };
    cases.push_back({{kPower, c},
                     [=](double x) { return power(x, c); },
                     [=](double x) { return c == 0 ? 0 : c * power(x, c - 1); }});
  }
  return cases;
}

void expect_close(float got, double exact, double least_scale) {
  const auto want = static_cast<float>(exact);
  if (std::isfinite(want)) {
    EXPECT_NEAR(got, want, 2e-6 * std::max(std::abs(exact), least_scale));
  } else {
    EXPECT_THAT(got, testing::NanSensitiveFloatEq(want));
  }
}

/// Returns a padded matrix of values from -3 to 3, among which are those at which functions break.
Floats arguments_of_functions(std::size_t width) {
  const Floats odd = {0, 1, -1, 1e-6F, -1e-6F, 0.5F, 88, 100, -200, 1e6F, INFINITY, -INFINITY, NAN};
  Floats x = random_matrix(width, 1);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = i % 3 == 0 ? odd[i / 3 % odd.size()] : 3 * x[i];
  return x;
}

TEST_P(Simd, FunctionsAndTheirSlopes) {
  for (const auto& [function, value, slope, least_scale] : function_cases()) {
    for (const std::size_t width : kWidths) {
      Floats x = arguments_of_functions(width);
      Floats results(x.size(), 7);
      Floats gradient(x.size(), 0.5F);
      Floats slopes(x.size(), 7);
      apply_function(function, padded(x, width), padded(results, width));
      for (const bool adds : {false, true})
        function_backward(function, padded(x, width), padded(results, width), padded(gradient, width), adds,
                          padded(slopes, width));
      for (std::size_t i = 0; i < x.size(); ++i) {
        SCOPED_TRACE(testing::Message() << int{static_cast<std::uint8_t>(function.kind)} << " with "
                                        << function.constant << " at " << x[i]);
        const bool is_gap = i % (width + 2) >= width;
        expect_close(results[i], is_gap ? 7 : value(x[i]), least_scale);
        expect_close(slopes[i], is_gap ? 7 : slope(x[i]), least_scale);
      }
    }
  }
}

TEST_P(Simd, ALargeWholePowerKeepsTheSign) {
  const Floats x = {-1.5F, 1.5F, 0};
  Floats results(3);
  apply_function({Function::Kind::kPower, 17}, {x.data(), 1, 3, 3}, {results.data(), 1, 3, 3});
  for (std::size_t i = 0; i < x.size(); ++i) expect_close(results[i], std::pow(double{x[i]}, 17), 0);
}

TEST_P(Simd, TanhIsPreciseNearZero) {
  Floats x = arguments_of_functions(31);
  Floats results(x.size());
  activate(Activation::kTanh, {x.data(), 1, x.size(), x.size()}, {results.data(), 1, x.size(), x.size()});
  for (std::size_t i = 0; i < x.size(); ++i) expect_close(results[i], std::tanh(double{x[i]}), 0);
}

TEST_P(Simd, AMaskHidesValuesThatAreNotFinite) {
  for (const std::size_t width : kWidths) {
    Floats x = arguments_of_functions(width);
    Floats mask(x.size());
    Floats got(x.size(), 1);
    Floats want = got;
    for (std::size_t i = 0; i < x.size(); ++i) {
      mask[i] = std::isfinite(x[i]) && i % 2 == 0 ? -2 : 0;
      if (mask[i] != 0 && i % (width + 2) < width) want[i] += x[i];
    }
    apply_mask(padded(x, width), padded(mask, width), true, padded(got, width));
    EXPECT_EQ(got, want);
  }
}

}  // namespace
}  // namespace shoal::kernels

#pragma once

#include <cstdint>

#include "kernels/matrix.h"

// These kernels are the parts of a dense layer other than its matrix product.

namespace shoal::kernels {

/// Sets x to max(x + bias, 0). NaN stays NaN.
void bias_relu(Matrix x, const float* bias);

enum class Activation : std::uint8_t { kRelu, kLeakyRelu, kSilu, kTanh, kSigmoid };

void activate(Activation activation, ConstMatrix input, Matrix output);

/// Multiplies `gradient` by the activation's slope at `input`.
void activate_backward(Activation activation, ConstMatrix input, Matrix gradient);

/// Zeroes each value with `probability`, and divides the rest by 1 - probability. Whether a value is dropped depends on
/// its row's seed and its column alone.
void dropout(Matrix x, const std::uint32_t* row_seeds, float probability);

/// Takes `gradient` back through `dropout` and `bias_relu`, whose result was `output`. The gradient is multiplied by
/// `scale` where the output is positive, and is zero elsewhere. Its column sums are added to any `bias_gradient`.
void relu_backward(Matrix gradient, ConstMatrix output, float scale, float* bias_gradient);

/// Adds dot(x[r], weights) to sums[r], for each row r.
void add_row_dots(ConstMatrix x, const float* weights, float* sums);

/// Adds factors[r] * x[r] to `sums`, for each row r.
void add_weighted_rows(ConstMatrix x, const float* factors, float* sums);

}  // namespace shoal::kernels

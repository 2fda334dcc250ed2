#pragma once

#include <cstdint>

#include "kernels/matrix.h"

// The parts of a dense layer that are not its matrix product.

namespace shoal::kernels {

/// x = max(x + bias, 0). NaN stays NaN.
void bias_relu(Matrix x, const float* bias);

enum class Activation : std::uint8_t { kRelu, kLeakyRelu, kSilu, kTanh, kSigmoid };

void activate(Activation activation, ConstMatrix input, Matrix output);

/// Multiplies `gradient` by the activation's slope at `input`.
void activate_backward(Activation activation, ConstMatrix input, Matrix gradient);

/// Zeroes each value with `probability`, and divides the rest by 1 - probability. Which ones depends on the
/// row's seed and the column alone.
void dropout(Matrix x, const std::uint32_t* row_seeds, float probability);

/// Takes `gradient` back through `dropout` and `bias_relu`, whose result was `output`: it is multiplied by
/// `scale` where the output is positive, and zero elsewhere. Adds its column sums to `bias_gradient`.
void relu_backward(Matrix gradient, ConstMatrix output, float scale, float* bias_gradient);

/// sums[r] += dot(x[r], weights).
void add_row_dots(ConstMatrix x, const float* weights, float* sums);

/// sums += the sum over r of factors[r] * x[r].
void add_weighted_rows(ConstMatrix x, const float* factors, float* sums);

/// out[r] = factors[r] * values.
void outer_product(const float* factors, const float* values, Matrix out);

}  // namespace shoal::kernels

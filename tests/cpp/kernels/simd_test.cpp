// Each kernel, on each SIMD target that this CPU runs, against a plain loop.

#include "support/simd.h"

#include <hwy/targets.h>

#include <bit>
#include <cmath>
#include <numeric>

#include "kernels/broadcast.h"
#include "kernels/dedup_matmul.h"
#include "kernels/elementwise.h"
#include "kernels/interaction.h"
#include "kernels/interpolation.h"
#include "kernels/layers.h"
#include "kernels/scan.h"
#include "kernels/small_matmul.h"
#include "kernels/sparse_matmul.h"
#include "kernels/update.h"

namespace shoal::kernels {

INSTANTIATE_TEST_SUITE_P(Targets, Simd, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

namespace {

TEST_P(Simd, BiasReluAndItsGradient) {
  for (const std::size_t width : kWidths) {
    Floats x = random_matrix(width, 1);
    Floats gradient = random_matrix(width, 2);
    const Floats bias = random_floats(width, 3);
    Floats bias_gradient = random_floats(width, 4);
    Floats want_x = x;
    Floats want_gradient = gradient;
    Floats want_bias = bias_gradient;
    for (std::size_t r = 0; r < kRows; ++r) {
      for (std::size_t c = 0, at = r * (width + 2); c < width; ++c, ++at) {
        want_x[at] = std::max(x[at] + bias[c], 0.0F);
        want_gradient[at] = want_x[at] > 0 ? 2 * gradient[at] : 0;
        want_bias[c] += want_gradient[at];
      }
    }
    bias_relu(padded(x, width), bias.data());
    relu_backward(padded(gradient, width), padded(x, width), 2, bias_gradient.data());
    EXPECT_EQ(x, want_x);
    EXPECT_EQ(gradient, want_gradient);
    EXPECT_THAT(bias_gradient, Pointwise(FloatNear(1e-5), want_bias));
  }
}

void expect_skipping_product(std::size_t rows, std::size_t inner, std::size_t columns, bool a_is_transposed,
                             std::size_t panel_bytes) {
  constexpr std::size_t kStride = 260;
  Floats a = random_floats(kStride * kStride, 1);
  for (float& value : a) value = std::max(value, 0.0F);
  const Floats b = random_floats(kStride * kStride, 2);
  const auto factor = [&](const Floats& values, std::size_t height, std::size_t width, bool is_transposed) {
    if (is_transposed) std::swap(height, width);
    return Operand{{values.data(), height, width, kStride}, is_transposed};
  };
  const auto at = [](Operand from, std::size_t i, std::size_t j) {
    return from.is_transposed ? from.stored.row(j)[i] : from.stored.row(i)[j];
  };
  const Operand left = factor(a, rows, inner, a_is_transposed);
  const Operand right = factor(b, inner, columns, false);
  NonzeroMask found;
  NonzeroMask transposed;
  found.find(left.stored);
  transposed.transpose(found);

  const bool adds = a_is_transposed;
  Floats got = random_floats(rows * kStride, 3);
  Floats want = got;
  std::size_t nonzeros = 0;
  for (std::size_t i = 0; i < rows; ++i) {
    if (!adds) std::fill_n(&want[i * kStride], columns, 0.0F);
    for (std::size_t k = 0; k < inner; ++k) {
      nonzeros += at(left, i, k) != 0 ? 1 : 0;
      for (std::size_t j = 0; j < columns; ++j) want[i * kStride + j] += at(left, i, k) * at(right, k, j);
    }
  }
  multiply_sparse(left, a_is_transposed ? transposed : found, right.stored, adds, {got.data(), rows, columns, kStride},
                  panel_bytes);
  EXPECT_EQ(found.count(), nonzeros);
  EXPECT_THAT(got, Pointwise(FloatNear(1e-4), want)) << rows << " by " << inner << " by " << columns;
}

TEST_P(Simd, ProductsThatSkipZeros) {
  for (const auto& [rows, inner, columns] :
       {std::array<std::size_t, 3>{1, 1, 16}, {5, 64, 17}, {70, 65, 31}, {33, 130, 113}, {9, 20, 257}}) {
    for (unsigned form = 0; form < 4; ++form)
      expect_skipping_product(rows, inner, columns, form / 2 == 1, form % 2 == 1 ? 28 << 10 : 36 << 10);
  }
}

TEST_P(Simd, ProductsOfVectorsThatRepeat) {
  constexpr std::size_t kStride = 70;
  DedupMatmul repeats;
  for (const auto& [rows, fields, dim, outputs] :
       {std::array<std::size_t, 4>{1, 1, 1, 16}, {67, 5, 8, 48}, {30, 7, 3, 64}, {13, 2, 17, 32}}) {
    // The fields share their slots, as those of one table do. The second field has too few repeats to gain by them.
    const Floats table = random_floats(200 * dim, 1);
    std::vector<std::uint32_t> slots(rows * fields);
    const std::size_t inputs = fields * dim + rows % 5;
    Floats a = random_floats(rows * kStride, 4);
    for (std::size_t i = 0; i < slots.size(); ++i) {
      slots[i] = mix(i) % (i % fields == 1 ? 200 : 9);
      std::copy_n(&table[slots[i] * dim], dim, &a[i / fields * kStride + i % fields * dim]);
    }
    const Floats b = random_floats(outputs * kStride, 2);
    Floats transposed(inputs * outputs);
    transpose({b.data(), outputs, inputs, kStride}, {transposed.data(), inputs, outputs, outputs});
    Floats got = random_floats(rows * kStride, 3);
    Floats want = got;
    for (std::size_t i = 0; i < rows; ++i) {
      for (std::size_t j = 0; j < outputs; ++j) {
        want[i * kStride + j] = std::inner_product(&a[i * kStride], &a[i * kStride + inputs], &b[j * kStride], 0.0F);
      }
    }
    const double work = repeats.find({a.data(), rows, inputs, kStride}, {slots.data(), fields, dim});
    EXPECT_EQ(work < 1, dim >= 8);
    repeats.multiply({transposed.data(), inputs, outputs, outputs}, {got.data(), rows, outputs, kStride});
    EXPECT_THAT(got, Pointwise(FloatNear(1e-4), want)) << rows << " rows";
  }
}

TEST_P(Simd, SharedWeightsGetTheSameUpdate) {
  constexpr std::size_t kCount = 16 * 3 + 8 + 4 + 1;
  const Floats gradients = random_floats(kCount + 1, 1);
  for (const UpdateRule rule : {UpdateRule::kAdam, UpdateRule::kFtrl}) {
    for (const std::size_t first : {0, 1}) {
      const auto updated = [&](bool is_shared) {
        Buffer<float> weights;
        weights.append(random_floats(kCount + 2, 2));
        Floats state(2 * kCount, 0.5F);
        const UpdateTarget target{weights.data(), state.data(), gradients.data()};
        update({.rule = rule, .learning_rate = 0.1F, .epsilon = 0.01F}, {first, kCount, 0, kCount, is_shared},
               {&target, 1});
        return Floats(weights.begin(), weights.end());
      };
      EXPECT_EQ(updated(true), updated(false));
      EXPECT_NE(updated(true), random_floats(kCount + 2, 2));
    }
  }
}

TEST_P(Simd, AddRows) {
  for (const std::size_t width : kWidths) {
    const Floats values = random_floats(3 * width, 1);
    const std::array<const float*, 3> rows = {values.data(), &values[width], &values[2 * width]};
    const std::array<std::uint32_t, 3> places = {2, 0, 2};
    Floats got = random_floats(3 * width, 2);
    Floats want = got;
    for (std::size_t i = 0; i < values.size(); ++i) want[places[i / width] * width + i % width] += values[i];
    add_rows(rows, places.data(), width, got.data());
    EXPECT_EQ(got, want);
  }
}

TEST_P(Simd, NanIsNotSkipped) {
  const Floats x = {0, NAN, 0, 1};
  NonzeroMask nonzeros;
  nonzeros.find({x.data(), 1, 4, 4});
  EXPECT_EQ(*nonzeros.block(0), 0b1010U);
}

TEST_P(Simd, ReluDoesNotHideNan) {
  Floats x(20, NAN);
  bias_relu({x.data(), 1, 20, 20}, Floats(20).data());
  EXPECT_THAT(x, testing::Each(testing::IsNan()));
}

TEST_P(Simd, Dropout) {
  const std::array<std::uint32_t, kRows> seeds = {1, 77, 0xFFFFFFFF, 123456789, 0};
  for (const std::size_t width : kWidths) {
    Floats x = random_matrix(width, 1);
    Floats want = x;
    for (std::size_t r = 0; r < kRows; ++r) {
      for (std::uint32_t c = 0; c < width; ++c) {
        std::uint32_t bits = c * 0x9E3779B9U ^ seeds[r];
        bits = (bits ^ bits >> 16U) * 0x85EBCA6BU;
        bits = (bits ^ bits >> 13U) * 0xC2B2AE35U;
        want[r * (width + 2) + c] *= bits < 0xC0000000U ? 0 : 4;
      }
    }
    dropout(padded(x, width), seeds.data(), 0.75);
    EXPECT_EQ(x, want);
  }
}

TEST_P(Simd, ProductsWithAVector) {
  for (const std::size_t width : kWidths) {
    Floats x = random_matrix(width, 1);
    const Floats weights = random_floats(width, 2);
    const Floats factors = random_floats(kRows, 3);
    Floats dots(kRows, 1);
    Floats sums(width, 1);
    Floats want_dots = dots;
    Floats want_sums = sums;
    for (std::size_t r = 0; r < kRows; ++r) {
      for (std::size_t c = 0, at = r * (width + 2); c < width; ++c, ++at) {
        want_dots[r] += x[at] * weights[c];
        want_sums[c] += x[at] * factors[r];
      }
    }
    add_row_dots(padded(x, width), weights.data(), dots.data());
    add_weighted_rows(padded(x, width), factors.data(), sums.data());
    EXPECT_THAT(dots, Pointwise(FloatNear(1e-5), want_dots));
    EXPECT_THAT(sums, Pointwise(FloatNear(1e-5), want_sums));
  }
}

TEST_P(Simd, ProductsThatBroadcastGatherAndScatter) {
  const std::array<std::uint32_t, kRows> indices = {3, 0, 3, 4, 1};
  for (const std::size_t width : kWidths) {
    Floats a = random_matrix(width, 1);
    Floats b = random_matrix(width, 2);
    Floats factors = random_matrix(1, 3);
    Floats gathered = random_matrix(width, 4);
    Floats scattered = gathered;
    Floats dots = factors;
    Floats want_gathered = gathered;
    Floats want_scattered = scattered;
    Floats want_dots = dots;
    for (std::size_t r = 0; r < kRows; ++r) {
      for (std::size_t c = 0; c < width; ++c) {
        const float value = padded(a, width).row(r)[c];
        padded(want_gathered, width).row(r)[c] = value * padded(b, width).row(indices[r])[c];
        padded(want_scattered, width).row(indices[r])[c] += value * padded(factors, 1).row(r)[0];
        padded(want_dots, 1).row(r)[0] += value * padded(b, width).row(r)[c];
      }
    }
    multiply_add(kRows, {padded(a, width)}, {padded(b, width), indices.data()}, false, {padded(gathered, width)});
    multiply_add(kRows, {padded(a, width)}, {padded(factors, 1)}, true, {padded(scattered, width), indices.data()});
    multiply_add(kRows, {padded(a, width)}, {padded(b, width)}, true, {padded(dots, 1)});
    EXPECT_EQ(gathered, want_gathered);
    EXPECT_THAT(scattered, Pointwise(FloatNear(1e-5), want_scattered));
    EXPECT_THAT(dots, Pointwise(FloatNear(1e-5), want_dots));
  }
}

TEST_P(Simd, SmallMatrixProducts) {
  for (const std::size_t width : kWidths) {
    for (const std::size_t inner : kWidths) {
      // Element (i, j) is at 72 i + j in every matrix.
      constexpr std::size_t kStride = 72;
      const Floats a = random_floats(kStride * kStride, 1);
      const Floats b = random_floats(kStride * kStride, 2);
      const bool adds = inner % 2 == 0;
      std::array<Floats, 2> got = {a, a};
      std::array<Floats, 2> want = got;
      for (std::size_t i = 0; i < 13; ++i) {
        for (std::size_t j = 0; j < width; ++j) {
          if (!adds) want[0][kStride * i + j] = 0;
          for (std::size_t k = 0; k < inner; ++k) {
            want[0][kStride * i + j] += a[kStride * i + k] * b[kStride * k + j];
            want[1][kStride * k + j] += a[kStride * i + k] * b[kStride * i + j];
          }
        }
      }
      const ConstMatrix left{a.data(), 13, inner, kStride};
      multiply_small(left, {b.data(), inner, width, kStride}, adds, {got[0].data(), 13, width, kStride});
      add_transposed_product_small(left, {b.data(), 13, width, kStride}, {got[1].data(), inner, width, kStride});
      EXPECT_THAT(got[0], Pointwise(FloatNear(1e-5), want[0])) << inner << " by " << width;
      EXPECT_THAT(got[1], Pointwise(FloatNear(1e-5), want[1])) << inner << " by " << width;
    }
  }
}

TEST_P(Simd, FactorizationMachine) {
  constexpr std::size_t kFields = 3;
  const std::vector<std::uint32_t> slots = {0, 1, 2, 0, 3, 2, 1, 1, 3, 2, 0, 1, 3, 3, 3};
  for (const std::size_t dim : kWidths) {
    const Floats table = random_floats(4 * (dim + 1), 1);
    Floats from_above = random_matrix(kFields * dim, 2);
    const Floats logit_gradients = random_floats(kRows, 3);
    Floats embedded = random_matrix(kFields * dim, 4);
    Floats want_embedded = embedded;
    Floats want_logits(kRows);
    Floats want_gradients(table.size());
    for (std::size_t r = 0; r < kRows; ++r) {
      for (std::size_t f = 0; f < kFields; ++f) {
        const std::size_t row = slots[r * kFields + f] * (dim + 1);
        want_logits[r] += table[row + dim];
        want_gradients[row + dim] += logit_gradients[r];
        for (std::size_t k = 0; k < dim; ++k) {
          padded(want_embedded, kFields * dim).row(r)[f * dim + k] = table[row + k];
          want_gradients[row + k] += padded(from_above, kFields * dim).row(r)[f * dim + k];
          for (const std::size_t other : {(f + 1) % kFields, (f + 2) % kFields}) {
            const float partner = table[slots[r * kFields + other] * (dim + 1) + k];
            want_logits[r] += table[row + k] * partner / 2;
            want_gradients[row + k] += logit_gradients[r] * partner;
          }
        }
      }
    }
    Floats sums = random_matrix(dim, 5);
    Floats logits(kRows);
    Floats gradients(table.size());
    const FieldSlots fields{slots.data(), kFields, dim, dim + 1};
    Floats pairs(kRows);
    fm_forward(fields, table.data(), padded(embedded, kFields * dim), padded(sums, dim), {logits.data(), pairs.data()});
    std::ranges::transform(logits, pairs, logits.begin(), std::plus());
    fm_backward(fields, padded(embedded, kFields * dim), padded(sums, dim),
                {logit_gradients.data(), logit_gradients.data()}, padded(from_above, kFields * dim), gradients.data());
    EXPECT_EQ(embedded, want_embedded);
    EXPECT_THAT(logits, Pointwise(FloatNear(1e-4), want_logits));
    EXPECT_THAT(gradients, Pointwise(FloatNear(1e-5), want_gradients));
  }
}

void plain_update(const UpdateParams& step, Floats& record, const Floats& gradients) {
  const std::size_t width = gradients.size();
  for (std::size_t i = 0; i < width; ++i) {
    const float g = gradients[i] + step.weight_decay * record[i];
    float& first = record[width + i];
    float& second = record[2 * width + i];
    if (step.rule == UpdateRule::kSgd) {
      record[i] -= step.learning_rate * g;
    } else if (step.rule == UpdateRule::kAdagrad) {
      first += g * g;
      record[i] -= step.learning_rate * g / (std::sqrt(first) + step.epsilon);
    } else {
      first = (1 - step.first_gain) * first + step.first_gain * g;
      second = (1 - step.second_gain) * second + step.second_gain * g * g;
      record[i] -= step.learning_rate * first / (std::sqrt(second) * step.root_scale + step.epsilon);
    }
  }
}

TEST_P(Simd, AveragesLagBehindTheWeights) {
  for (const std::size_t width : kWidths) {
    const Floats before = random_floats(width, 1);
    const Floats after = random_floats(width, 2);
    Floats offsets = random_floats(width + 1, 3);
    Floats want = offsets;
    for (std::size_t i = 0; i < width; ++i) want[i] = 0.5F * offsets[i] + 0.9F * (before[i] - after[i]);
    update_average(0.9F, width, std::array{AverageTarget{before.data(), after.data(), offsets.data(), 0.5F}});
    EXPECT_THAT(offsets, Pointwise(FloatNear(1e-6), want));
  }
}

TEST_P(Simd, UpdateRules) {
  for (const UpdateRule rule : {UpdateRule::kSgd, UpdateRule::kAdagrad, UpdateRule::kAdam}) {
    for (const std::size_t width : kWidths) {
      const UpdateParams step{rule, 0.1F, 0.01F, 0.2F, 0.3F, 1.5F, 0.05F};
      const Floats gradients = random_floats(width, 1);
      Floats dense = random_floats(3 * width, 2);
      for (float& value : dense) value = std::abs(value);
      Floats want = dense;
      plain_update(step, want, gradients);
      update(step, {.count = width, .state_stride = width},
             std::array{UpdateTarget{dense.data(), dense.data() + width, gradients.data()}});
      EXPECT_THAT(dense, Pointwise(FloatNear(1e-6), want));
    }
  }
}

TEST_P(Simd, PairDots) {
  for (const std::size_t dim : {1, 8, 19}) {
    for (const std::size_t count : {2, 5, 27}) {
      const std::size_t width = count * dim;
      const std::size_t pairs = count * (count - 1) / 2;
      const Floats vectors = random_floats(kRows * width, 1);
      const Floats above = random_floats(kRows * pairs, 2);
      Floats dots(above.size());
      Floats gradients(vectors.size(), 1);
      pair_dots({vectors.data(), kRows, width, width}, dim, {dots.data(), kRows, pairs, pairs});
      pair_dots_backward({vectors.data(), kRows, width, width}, dim, {above.data(), kRows, pairs, pairs},
                         {gradients.data(), kRows, width, width});

      Floats want_dots(dots.size());
      Floats want(vectors.size(), 1);
      for (std::size_t a = 0, pair = 0; a < vectors.size(); a += dim) {
        for (std::size_t b = a / width * width; b < a; b += dim, ++pair) {
          for (std::size_t i = 0; i < dim; ++i) {
            want_dots[pair] += vectors[a + i] * vectors[b + i];
            want[a + i] += above[pair] * vectors[b + i];
            want[b + i] += above[pair] * vectors[a + i];
          }
        }
      }
      EXPECT_THAT(dots, Pointwise(FloatNear(1e-5), want_dots));
      EXPECT_THAT(gradients, Pointwise(FloatNear(1e-5), want));
    }
  }
}

TEST_P(Simd, Sum) {
  for (const std::size_t width : kWidths) {
    const std::array inputs = {random_floats(width + 1, 1), random_floats(width + 1, 2), random_floats(width + 1, 3)};
    Floats out(width, 9);
    sum(std::array{inputs[0].data(), inputs[1].data(), inputs[2].data()}, 1, out);
    for (std::size_t i = 0; i < width; ++i) EXPECT_EQ(out[i], inputs[0][i + 1] + inputs[1][i + 1] + inputs[2][i + 1]);
  }
}

TEST_P(Simd, PiecewiseLinearCurvesAndTheirGradient) {
  constexpr std::size_t kCount = 3;
  constexpr std::size_t kPoints = 6;
  Floats positions = random_matrix(kCount, 1);
  for (float& position : positions) position = 2.5F + 3 * position;
  std::ranges::copy(Floats{-1, kPoints - 1, 1e20F}, positions.begin());
  for (const std::size_t size : kWidths) {
    const Curves curves{kCount, kPoints, size};
    const Floats slopes = random_floats(kCount * kPoints * size, 2);
    Floats gradient = random_matrix(kCount * size, 3);
    Floats out = random_matrix(kCount * size, 4);
    Floats slope_gradients = random_floats(slopes.size(), 5);
    Floats want_out = out;
    Floats want_gradients = slope_gradients;
    for (std::size_t row = 0; row < kRows; ++row) {
      for (std::size_t column = 0; column < kCount * size; ++column) {
        const float position = padded(positions, kCount).row(row)[column / size];
        float& want = padded(want_out, kCount * size).row(row)[column] = 0;
        for (std::size_t point = 0; point < kPoints; ++point) {
          const std::size_t at = (column / size * kPoints + point) * size + column % size;
          const float share = point == 0 ? 1 : std::clamp(position + 1 - static_cast<float>(point), 0.0F, 1.0F);
          want += 0.5F * share * slopes[at];
          want_gradients[at] += 0.5F * share * padded(gradient, kCount * size).row(row)[column];
        }
      }
    }
    Floats sums(slopes.size());
    sum_slopes(curves, slopes.data(), 0.5F, sums.data());
    interpolate(curves, sums.data(), padded(positions, kCount), padded(out, kCount * size));
    EXPECT_THAT(out, Pointwise(FloatNear(1e-5), want_out));
    std::ranges::fill(sums, 0.0F);
    interpolate_backward(curves, padded(positions, kCount), padded(gradient, kCount * size), sums.data());
    sum_slopes_backward(curves, sums.data(), 0.5F, slope_gradients.data());
    EXPECT_THAT(slope_gradients, Pointwise(FloatNear(1e-5), want_gradients));
  }
}

TEST_P(Simd, SignedLog1p) {
  const Floats values = {0, 1, -1, 1e-8F, -3e-3F, 7, 1e6F, -2e20F, 3e38F, 0.5F, 42, 1e10F, NAN, 3, -9, 255, 1, 2, NAN};
  Floats out = values;
  signed_log1p(out);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const float want = std::copysign(std::log1p(std::abs(values[i])), values[i]);
    EXPECT_THAT(out[i], testing::NanSensitiveFloatNear(want, std::isnan(want) ? 0 : std::abs(want) * 1e-6F));
  }
}

TEST_P(Simd, UniformValuesAreThoseOfTheGenerator) {
  const Random random(3, Stream::kTable);
  for (const std::size_t width : kWidths) {
    Floats got(width + 1, 7);
    Floats want = got;
    for (std::size_t i = 0; i < width; ++i) want[i] = 0.3F * random.symmetric(i);
    fill_uniform(random, 0.3F, {got.data(), width});
    EXPECT_EQ(got, want);
  }
}

TEST_P(Simd, ScanningText) {
  for (const std::size_t size : {0, 1, 63, 64, 65, 200}) {
    std::string text;
    std::vector<std::uint64_t> want((size + 63) / 64);
    for (std::size_t i = 0; i < size; ++i) {
      text += ",\nab\xff"[mix(i) % 5];
      if (text[i] == ',' || text[i] == '\n') want[i / 64] |= 1ULL << (i % 64);
    }
    std::vector<std::uint64_t> marks(want.size(), ~0ULL);
    match_bytes(text, ',', '\n', marks.data());
    EXPECT_EQ(marks, want);
    EXPECT_EQ(count_byte(text, '\n'), std::count(text.begin(), text.end(), '\n'));
  }
}

}  // namespace
}  // namespace shoal::kernels

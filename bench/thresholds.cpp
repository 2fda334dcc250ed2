// Measures the choices of a `CpuFamily` on this CPU: up to which density skipping zeros pays, and up to which share of
// the work deduplicating does. ONEDNN_MAX_CPU_ISA=AVX2 measures them with fewer instructions.

#include <fmt/format.h>
#include <hwy/targets.h>

#include <cmath>
#include <functional>
#include <vector>

#include "base/clock.h"
#include "base/random.h"
#include "kernels/matmul.h"

namespace shoal::kernels {
namespace {

/// The tile and the layer of a workload.
struct Shape {
  const char* workload;
  std::size_t rows;
  std::size_t inputs;
  std::size_t outputs;
  std::size_t dim;
};

constexpr std::array<Shape, 2> kShapes{{{"small", 256, 256, 128, 8}, {"standard", 512, 400, 400, 16}}};
constexpr std::size_t kFields = 26;
constexpr std::size_t kDenseColumns = 13;

/// Returns the least time of each function. They take turns, so that a slow spell of the machine falls on all alike.
std::vector<double> least_seconds(const std::vector<std::function<void()>>& functions) {
  constexpr int kRounds = 30;
  std::vector<double> least(functions.size(), INFINITY);
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t i = 0; i < functions.size(); ++i) {
      const double start = now();
      functions[i]();
      least[i] = std::min(least[i], now() - start);
    }
  }
  return least;
}

Matrix fill(Workspace& room, std::size_t rows, std::size_t columns, double density) {
  const Matrix matrix = room.resize(rows, columns);
  const Random random = Random(0, Stream::kSynth).at(rows * columns);
  for (std::size_t i = 0; i < rows * columns; ++i) {
    const float value = std::abs(random.symmetric(i));
    matrix.row(i / columns)[i % columns] = value < density ? value : 0;
  }
  return matrix;
}

Cpu with_family(const CpuFamily& family) {
  Cpu cpu = this_cpu();
  cpu.family = family;
  return cpu;
}

/// The three products of a layer between two ReLUs, with all the packing that a step of one tile pays for them.
class Layer {
 public:
  Layer(const Shape& shape, double density, Precision precision, const CpuFamily& family)
      : matmul_(precision, with_family(family)),
        x_(fill(rooms_[0], shape.rows, shape.inputs, density)),
        gradient_(fill(rooms_[1], shape.rows, shape.outputs, density)),
        weights_(fill(rooms_[2], shape.outputs, shape.inputs, 1)) {}

  void run() {
    if (matmul_.skips_zeros()) {
      masks_[0].find(x_);
      masks_[1].find(gradient_);
    }
    const auto mask = [&](std::size_t i) { return matmul_.skips_zeros() ? &masks_.at(i) : nullptr; };
    forward_.assign({weights_, true});
    matmul_.multiply({{x_}, mask(0)}, forward_, {rooms_[3].resize(x_.rows, weights_.rows)});
    matmul_.multiply({{gradient_, true}, mask(1)}, x_, {rooms_[4].resize(weights_.rows, weights_.columns)});
    matmul_.multiply({{gradient_}, mask(1)}, weights_, {rooms_[5].resize(x_.rows, x_.columns)});
  }

 private:
  std::array<Workspace, 6> rooms_;
  std::array<NonzeroMask, 2> masks_;
  Matmul matmul_;
  RightOperand forward_;
  ConstMatrix x_;
  ConstMatrix gradient_;
  ConstMatrix weights_;
};

/// Returns the time of the first layer over that of the second.
double time_ratio(Layer&& own, Layer&& other) {
  const std::vector<double> seconds = least_seconds({[&] { own.run(); }, [&] { other.run(); }});
  return seconds[0] / seconds[1];
}

/// Prints the ratios of time that `measure` gives at rising levels, and where they pass 1. It returns each level too.
void print_break_even(const std::string& title, const std::function<std::pair<double, double>(double)>& measure) {
  std::string points;
  double even = 0;
  std::pair<double, double> last{0, 0};
  for (const double level : {0.2, 0.35, 0.5, 0.65, 0.8, 0.95}) {
    const auto [x, ratio] = measure(level);
    points += fmt::format(" {:.2f}:{:.2f}", x, ratio);
    if (last.second < 1) even = ratio < 1 ? x : std::lerp(last.first, x, (1 - last.second) / (ratio - last.second));
    last = {x, std::max(ratio, last.second)};
  }
  fmt::print("  {:<42} {:.2f}  (level:time over dense{})\n", title, even, points);
}

/// Returns the share of the work that deduplicating leaves where each field has so many ids, and its ratio of time.
std::pair<double, double> measure_dedup(const Shape& shape, std::size_t ids) {
  std::array<Workspace, 3> rooms;
  const ConstMatrix x = fill(rooms[0], shape.rows, kFields * shape.dim + kDenseColumns, 1);
  const ConstMatrix weights = fill(rooms[1], x.columns, shape.inputs, 1);
  const Matrix out = rooms[2].resize(shape.rows, shape.inputs);
  std::vector<std::uint32_t> slots(shape.rows * kFields);
  for (std::size_t i = 0; i < slots.size(); ++i) slots[i] = i % kFields * ids + mix(i) % ids;
  DedupMatmul dedup;
  OneDnnMatmul dense;
  double work = 0;
  const auto deduplicated = [&] {
    work = dedup.find(x, {slots.data(), kFields, shape.dim});
    dedup.multiply(weights, out);
  };
  const std::vector<double> seconds = least_seconds({deduplicated, [&] { dense.multiply({x}, weights, false, out); }});
  return {work, seconds[0] / seconds[1]};
}

void measure(const Shape& shape) {
  fmt::print("The shapes of `{}`:\n", shape.workload);
  const auto skipping = [&](Precision precision, std::size_t panel_bytes) {
    return [&shape, precision, panel_bytes](double density) {
      const CpuFamily always{.most_fp32_density = 1, .most_bf16_density = 1, .panel_bytes = panel_bytes};
      return std::pair(density, time_ratio({shape, density, precision, always}, {shape, density, precision, {}}));
    };
  };
  for (const std::size_t kilobytes : {28, 36}) {
    print_break_even(fmt::format("most_fp32_density, with panels of {} KB", kilobytes),
                     skipping(Precision::kFp32, kilobytes << 10U));
  }
  print_break_even("most_dedup_work", [&](double level) {
    return measure_dedup(shape, static_cast<std::size_t>(level * level * static_cast<double>(shape.rows)));
  });
  if (!this_cpu().identity.has_bf16) return;
  if (this_cpu().identity.has_vbmi2)
    print_break_even("most_bf16_density", skipping(Precision::kBf16, this_cpu().family.panel_bytes));
  fmt::print("  {:<42} {:.2f}\n", "dense bf16's time over dense fp32's",
             time_ratio({shape, 1, Precision::kBf16, {}}, {shape, 1, Precision::kFp32, {}}));
}

}  // namespace
}  // namespace shoal::kernels

int main() try {
  const auto& [identity, family] = shoal::kernels::this_cpu();
  if (!identity.has_avx512) hwy::DisableTargets(HWY_AVX3 | HWY_AVX3_DL);
  fmt::print("The family is {}, with fp32 density {}, panels of {} KB, dedup work {} and bf16 density {}.\n",
             family.name, family.most_fp32_density, family.panel_bytes >> 10U, family.most_dedup_work,
             family.most_bf16_density);
  for (const auto& shape : shoal::kernels::kShapes) shoal::kernels::measure(shape);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

#include "train/device_check.h"

#include <cmath>
#include <numeric>

#include "base/messages.h"

namespace shoal {
namespace {

/// A model of one worker after one step.
struct SteppedModel {
  SteppedModel(const DeviceCheck& check, const DeviceCheck::MakeLearner& make_learner, const Rows& rows)
      : exchange(ReplicaGroup::make(1, 1, false, {}, Arena::kModelShare), {}, {}, check.clip) {
    check.add_model(exchange);
    values = exchange.host_copy();
    first_layers.assign(values.layers.begin(), values.layers.end());
    std::vector<std::uint32_t> places(rows.size());
    std::iota(places.begin(), places.end(), 0);
    const std::unique_ptr<Learner> learner = make_learner(exchange);
    // A device runs its first step in another way than all later ones. That one moves no weight, so errors cannot grow.
    for (const std::uint64_t step : {0, 1}) {
      learner->stage(rows, places, step);
      loss += learner->step(
          rows,
          {.steps_taken = step, .batch_rows = rows.size(), .places = places, .rate_factor = static_cast<double>(step)});
      loss += learner->finish_step().value_or(0);
    }
    learner->synchronize();
  }

  Exchange exchange;
  Exchange::HostCopy values;
  std::vector<float> first_layers;
  double loss = 0;
};

/// Measures how far some values on the device lie from those on the CPU, against how far the step has moved those. Sums
/// of sizes hardly notice the few ReLUs and signs that rounding flips.
struct Deviation {
  void add(double before, double on_cpu, double on_device) {
    constexpr double kRounding = 1e-6;
    difference += std::max(std::abs(on_device - on_cpu) - kRounding * std::abs(on_cpu), 0.0);
    change += std::abs(on_cpu - before);
  }

  void require_within(double tolerance, std::string_view what) const {
    // A step that diverges on the CPU too is for the run itself to report.
    if (difference <= tolerance * change || !std::isfinite(change)) return;
    throw Error(
        format_message("a test step gave other results on the GPU than on the CPU: {} by {}%, where rounding explains "
                       "{}%. The GPU, its "
                       "driver or Shoal's CUDA plug-in may be faulty. Try another GPU, or leave out {--device}.",
                       what, fmt::format("{:.3g}", 100 * difference / change), 100 * tolerance));
  }

  double difference = 0;
  double change = 0;
};

void compare_layers(const SteppedModel& cpu, const SteppedModel& device, double tolerance) {
  const std::size_t size = cpu.first_layers.size() / DenseSlice::vectors(*cpu.values.optimizers);
  for (std::size_t first = 0; first < cpu.first_layers.size(); first += size) {
    Deviation deviation;
    for (std::size_t i = first; i < first + size; ++i)
      deviation.add(cpu.first_layers[i], cpu.values.layers[i], device.values.layers[i]);
    deviation.require_within(tolerance, first == 0 ? "the updates of the layers differ" : "the layers' state differs");
  }
}

void compare_rows(const GrowingTable& cpu, const GrowingTable& device, double tolerance) {
  const RowFormat& format = cpu.format();
  const std::size_t width = format.shape().width;
  std::vector<float> before(format.values());
  std::ranges::copy(format.initial_rest(), before.data() + width);
  Deviation weights;
  Deviation state;
  for (std::size_t place = 0; place < cpu.rows(0); ++place) {
    const auto [key, row] = cpu.row(0, place);
    cpu.initial_weights(key, before.data());
    const auto* other = static_cast<const float*>(device.find_one(key));
    for (std::size_t i = 0; i < format.optimizer_values(); ++i)
      (i < width ? weights : state).add(before[i], static_cast<float*>(row)[i], other != nullptr ? other[i] : NAN);
  }
  weights.require_within(tolerance, "the updates of the table differ");
  state.require_within(tolerance, "the table's state differs");
}

}  // namespace

void DeviceCheck::run(const Rows& rows, Precision precision) const {
  const double tolerance = precision == Precision::kFp32 ? 0.02 : precision == Precision::kTf32 ? 0.2 : 0.5;
  const SteppedModel cpu(*this, on_cpu, rows);
  const SteppedModel device(*this, on_device, rows);
  Deviation loss;
  loss.add(0, cpu.loss, device.loss);
  loss.require_within(tolerance / 10, "the losses differ");
  compare_layers(cpu, device, tolerance);
  for (std::size_t i = 0; i < cpu.values.tables.size(); ++i)
    compare_rows(*cpu.values.tables[i], *device.values.tables[i], tolerance);
}

}  // namespace shoal

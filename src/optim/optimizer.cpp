#include "optim/optimizer.h"

#include <array>
#include <cmath>

#include "base/buffer.h"
#include "base/checks.h"

namespace shoal {
namespace {

struct Defaults {
  kernels::Rule rule;
  double dense_lr;
  double sparse_lr;
  double epsilon;
};

/// Gradients are means over the batch, so a table row's is small, and plain SGD needs a high rate for it.
constexpr std::array<Defaults, 3> kDefaults = {{
    {kernels::Rule::kSgd, 0.1, 1.0, 1e-8},
    {kernels::Rule::kAdagrad, 0.01, 0.05, 1e-10},
    {kernels::Rule::kAdam, 0.001, 0.002, 1e-8},
}};

}  // namespace

Optimizer::Optimizer(const OptimizerOptions& options, Part part) : options_(options) {
  const std::string prefix = part == Part::kSparse ? "--sparse-" : "--";
  const Defaults& defaults =
      kDefaults.at(require_choice(prefix + "optimizer", options.name, {"sgd", "adagrad", "adam"}));
  rule_ = defaults.rule;
  options_.lr = options.lr.value_or(part == Part::kSparse ? defaults.sparse_lr : defaults.dense_lr);
  options_.epsilon = options.epsilon.value_or(defaults.epsilon);

  require(*options_.lr >= 0 && std::isfinite(*options_.lr), prefix + "lr", "a finite number, 0 or more", *options_.lr);
  const std::string owner = part == Part::kSparse ? "the sparse optimizer's " : "the optimizer's ";
  require_between(owner + "epsilon", *options_.epsilon, 1e-30, 1e30);
  require_between(owner + "initial_accumulator", options.initial_accumulator, 0, 1e30);
  require_between(owner + "weight_decay", options.weight_decay, 0, 1e30);
  require(options.beta1 >= 0 && options.beta1 < 1, owner + "beta1", "at least 0 and below 1", options.beta1);
  require(options.beta2 >= 0 && options.beta2 < 1, owner + "beta2", "at least 0 and below 1", options.beta2);
}

float Optimizer::initial_state() const {
  return rule_ == kernels::Rule::kAdagrad ? static_cast<float>(options_.initial_accumulator) : 0;
}

kernels::Step Optimizer::step(std::uint64_t steps_taken, double rate_factor, double share) const {
  const double rate = *options_.lr * rate_factor;
  kernels::Step step{.rule = rule_,
                     .rate = static_cast<float>(rate),
                     .epsilon = static_cast<float>(*options_.epsilon),
                     .weight_decay = static_cast<float>(options_.weight_decay * share)};
  if (rule_ == kernels::Rule::kAdam) {
    // Adam divides by the gradient's size, which for a noisy one falls with the root of the share.
    const double count = static_cast<double>(steps_taken) / share + 1;
    step.rate = static_cast<float>(rate * std::sqrt(share) / (1 - std::pow(options_.beta1, count)));
    step.first_gain = static_cast<float>(1 - options_.beta1);
    step.second_gain = static_cast<float>(1 - options_.beta2);
    step.root_scale = static_cast<float>(1 / std::sqrt(1 - std::pow(options_.beta2, count)));
  }
  return step;
}

void update_layers(const kernels::Step& step, float* values, std::size_t size, Range range,
                   const std::function<void(std::size_t, std::span<float>)>& sum) {
  alignas(kCacheLine) std::array<float, 2048> sums{};
  for (std::size_t first = range.begin; first < range.end; first += sums.size()) {
    const std::size_t count = std::min(sums.size(), range.end - first);
    sum(first, {sums.data(), count});
    kernels::update(step, values + first, size, sums.data(), count);
  }
}

void throw_unless_finite(std::span<const float> weights) {
  unsigned faults = 0;
  for (const float weight : weights) faults |= std::isfinite(weight) ? 0 : 1;
  if (faults != 0) throw DivergedError("a weight is no longer finite. Lower --lr or --sparse-lr.");
}

}  // namespace shoal

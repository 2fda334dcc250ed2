#include "optim/optimizer.h"

#include <array>
#include <cmath>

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

kernels::Step Optimizer::step(std::uint64_t steps_taken) const {
  kernels::Step step{.rule = rule_,
                     .rate = static_cast<float>(*options_.lr),
                     .epsilon = static_cast<float>(*options_.epsilon),
                     .weight_decay = static_cast<float>(options_.weight_decay)};
  if (rule_ == kernels::Rule::kAdam) {
    const auto count = static_cast<double>(steps_taken + 1);
    step.rate = static_cast<float>(*options_.lr / (1 - std::pow(options_.beta1, count)));
    step.first_gain = static_cast<float>(1 - options_.beta1);
    step.second_gain = static_cast<float>(1 - options_.beta2);
    step.root_scale = static_cast<float>(1 / std::sqrt(1 - std::pow(options_.beta2, count)));
  }
  return step;
}

}  // namespace shoal

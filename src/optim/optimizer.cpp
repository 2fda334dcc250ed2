#include "optim/optimizer.h"

#include <array>
#include <cmath>

#include "base/checks.h"
#include "base/messages.h"

namespace shoal {
namespace {

using kernels::UpdateRule;

/// The update rule, the defaults and the names of the settings of one optimizer.
struct Kind {
  UpdateRule rule;
  double dense_lr;
  double sparse_lr;
  double epsilon;
  std::string_view settings;  ///< These are the names besides lr and weight_decay, each between spaces.
};

/// The kinds are in the order of `optimizer_names`. Gradients are means over the batch, so a table row's is small, and
/// plain SGD needs a high learning rate for it. FTRL's beta is small for the same reason.
constexpr std::array<Kind, 6> kKinds = {{
    {UpdateRule::kSgd, 0.1, 1.0, 1e-8, " momentum nesterov "},
    {UpdateRule::kAdagrad, 0.01, 0.05, 1e-10, " eps initial_accumulator_value "},
    {UpdateRule::kRowAdagrad, 0.01, 0.05, 1e-10, " eps initial_accumulator_value "},
    {UpdateRule::kAdam, 0.001, 0.002, 1e-8, " eps beta1 beta2 "},
    {UpdateRule::kAdam, 0.001, 0.002, 1e-8, " eps beta1 beta2 "},
    {UpdateRule::kFtrl, 0.01, 0.05, 0.003, " beta l1 l2 "},
}};

const Kind& kind_of(const std::string& option, const std::string& name) {
  return kKinds.at(require_choice(option, name, optimizer_names()));
}

/// Calls `use(name, member)` for each setting that the rule has.
template <typename Options, typename Use>
void for_each_setting(Options& options, const Use& use) {
  const std::string_view own = kind_of("the optimizer", options.name).settings;
  const auto offer = [&](const char* name, auto& member) {
    if (own.find(fmt::format(" {} ", name)) != std::string_view::npos) use(name, member);
  };
  use("lr", options.lr);
  use("weight_decay", options.weight_decay);
  offer("eps", options.epsilon);
  offer("initial_accumulator_value", options.initial_accumulator);
  offer("beta1", options.beta1);
  offer("beta2", options.beta2);
  offer("momentum", options.momentum);
  offer("nesterov", options.nesterov);
  offer("beta", options.epsilon);
  offer("l1", options.l1);
  offer("l2", options.l2);
}

}  // namespace

const std::vector<std::string>& optimizer_names() {
  static const std::vector<std::string> names = {"sgd", "adagrad", "rowwise-adagrad", "adam", "adamw", "ftrl"};
  return names;
}

OptimizerOptions optimizer_named(const std::string& option, const std::string& name) {
  kind_of(option, name);
  return {.name = name, .weight_decay = name == "adamw" ? 0.01 : 0};
}

std::vector<std::pair<std::string, double>> settings_of(const OptimizerOptions& options) {
  std::vector<std::pair<std::string, double>> settings;
  for_each_setting(options, [&](const char* name, std::optional<double> value) {
    settings.emplace_back(name, value.value_or(NAN));
  });
  return settings;
}

void set_setting(OptimizerOptions& options, const std::string& name, double value) {
  std::vector<std::string> known;
  for_each_setting(options, [&](const char* own, auto& member) {
    if (known.emplace_back(own) == name) member = value;
  });
  if (std::ranges::count(known, name) > 0) return;
  throw InputError(fmt::format("{} has no setting {}.{} It has {}.", options.name, in_quotes(name),
                               suggestion(name, known), fmt::join(known, ", ")));
}

Optimizer::Optimizer(const OptimizerOptions& options, Part part) : options_(options) {
  const std::string word = part == Part::kSparse ? "sparse" : part == Part::kWide ? "wide" : "";
  const std::string prefix = word.empty() ? "--" : "--" + word + "-";
  const Kind& kind = kind_of(prefix + "optimizer", options.name);
  rule_ = kind.rule == UpdateRule::kSgd && options.momentum > 0 ? UpdateRule::kMomentum : kind.rule;
  if (rule_ == UpdateRule::kRowAdagrad && part != Part::kSparse)
    throw InputError(format_message("{} cannot be rowwise-adagrad, which is for tables. Use {--sparse-optimizer}.",
                                    Message::option(prefix + "optimizer")));
  // Momentum makes the steps that much longer.
  const double usual = (part == Part::kDense ? kind.dense_lr : kind.sparse_lr) * (1 - options.momentum);
  options_.epsilon = options.epsilon.value_or(kind.epsilon);
  options_.lr = options.lr.value_or(usual);

  const std::string owner = word.empty() ? "the optimizer's " : "the " + word + " optimizer's ";
  for (const auto& [name, value] :
       {std::pair("beta1", options.beta1), {"beta2", options.beta2}, {"momentum", options.momentum}})
    require(value >= 0 && value < 1, owner + name, "at least 0 and below 1", value);
  require(*options_.lr >= 0 && std::isfinite(*options_.lr), prefix + "lr", "a finite number, 0 or more", *options_.lr);
  require_between(owner + (rule_ == UpdateRule::kFtrl ? "beta" : "epsilon"), *options_.epsilon, 1e-30, 1e30);
  for (const auto& [name, value] : {std::pair("initial_accumulator", options.initial_accumulator),
                                    {"weight_decay", options.weight_decay},
                                    {"l1", options.l1},
                                    {"l2", options.l2}})
    require_between(owner + name, value, 0, 1e30);
  if (options.nesterov && options.momentum == 0) throw InputError(owner + "nesterov needs a momentum.");
  for (const auto& [name, value] : {std::pair("momentum", options.momentum), {"l1", options.l1}, {"l2", options.l2}}) {
    if (value != 0) set_setting(options_, name, value);
  }
}

Optimizer Optimizer::with_penalty(double l2) const {
  Optimizer result = *this;
  result.penalty_ = l2;
  return result;
}

float Optimizer::initial_state() const {
  return rule_ == UpdateRule::kAdagrad || rule_ == UpdateRule::kRowAdagrad
             ? static_cast<float>(options_.initial_accumulator)
             : 0;
}

kernels::UpdateParams Optimizer::step(const UpdateContext& context) const {
  const double learning_rate = *options_.lr * context.rate_factor;
  const bool is_decoupled = options_.name == "adamw";
  const double decay = options_.weight_decay * context.share;
  kernels::UpdateParams step{
      .rule = rule_,
      .learning_rate = static_cast<float>(learning_rate),
      .epsilon = static_cast<float>(*options_.epsilon),
      .weight_decay = static_cast<float>((is_decoupled ? 0 : decay) + 2 * penalty_ * context.share),
      .shrink = static_cast<float>(is_decoupled ? 1 - learning_rate * decay : 1),
      .momentum = static_cast<float>(options_.momentum),
      .nesterov = options_.nesterov,
      .l1 = static_cast<float>(options_.l1),
      .l2 = static_cast<float>(options_.l2)};
  if (rule_ == UpdateRule::kAdam) {
    // Adam divides by the gradient's size, which for a noisy one falls with the root of the share.
    const double count = static_cast<double>(context.steps_taken) / context.share + 1;
    step.learning_rate =
        static_cast<float>(learning_rate * std::sqrt(context.share) / (1 - std::pow(options_.beta1, count)));
    step.first_gain = static_cast<float>(1 - options_.beta1);
    step.second_gain = static_cast<float>(1 - options_.beta2);
    step.root_scale = static_cast<float>(1 / std::sqrt(1 - std::pow(options_.beta2, count)));
  }
  return step;
}

void throw_unless_finite(std::span<const float> weights) {
  unsigned faults = 0;
  for (const float weight : weights) faults |= std::isfinite(weight) ? 0 : 1;
  if (faults != 0) throw DivergedError(format_message("a weight is no longer finite. Lower {--lr} or {--sparse-lr}."));
}

}  // namespace shoal

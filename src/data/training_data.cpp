#include "data/training_data.h"

#include <numeric>

#include "base/checks.h"
#include "base/report.h"
#include "data/cells.h"
#include "data/order.h"
#include "data/rare_ids.h"
#include "data/roles.h"

namespace shoal {
namespace {

constexpr double kDefaultValidFraction = 0.1;

void announce_roles(const Schema& schema, const Context& context) {
  for (const Role role : {Role::kLabel, Role::kDense, Role::kSparse, Role::kIgnored}) {
    const std::vector<std::string> names = schema.names(role);
    if (!names.empty()) inform(context, fmt::format("{:<8} {}", role_name(role), listed(names)));
  }
}

}  // namespace

void check_data_options(const TrainOptions& options, bool has_valid_source) {
  require(options.min_count >= 1, "--min-count", "at least 1", options.min_count);
  for (const std::string& spelling : options.columns.na) {
    require(to_utf8(spelling) == spelling, "--na", "UTF-8 text", in_quotes(spelling));
  }
  if (!options.valid_fraction) return;
  if (has_valid_source) throw InputError("--valid and --valid-fraction cannot be used together.");
  const double fraction = *options.valid_fraction;
  require(fraction >= 0 && fraction < 1, "--valid-fraction", "at least 0 and below 1", fraction);
}

TrainingData prepare(const TrainingSources& sources, const TrainOptions& options, std::size_t threads,
                     const Context& context) {
  TrainingData data{.schema = sources.schema};
  check_trainable(data.schema, sources.train.name());
  announce_roles(data.schema, context);

  // The validation rows are fewer, so a fault in them shows sooner if they come first.
  const ReadPlan plan{data.schema, true, threads};
  if (sources.valid != nullptr) data.valid = read_all(*sources.valid, plan, context);
  data.train = read_all(sources.train, plan, context);
  const double fraction = sources.valid != nullptr ? 0 : options.valid_fraction.value_or(kDefaultValidFraction);
  const std::size_t held = std::min(fraction_of(data.train.size(), fraction), data.train.size() - 1);
  if (held > 0) data.valid = hold_out(data.train, held, options.loop.seed);

  const auto rows = static_cast<double>(data.train.size());
  const double positives = std::accumulate(data.train.labels.begin(), data.train.labels.end(), 0.0);
  const bool binary = data.schema.binary_labels;
  data.positive_rate = (positives + 1) / (rows + 2);
  inform(context,
         fmt::format("rows     {} to train on{}; {} {}to validate on", with_commas(data.train.size()),
                     binary ? fmt::format(", {:.1f}% positive", 100 * positives / rows) : "",
                     data.valid.size() == 0 ? "none" : with_commas(data.valid.size()), held > 0 ? "held out " : ""));
  if (binary && (positives == 0 || positives == rows)) warn(context, "the training rows are all of one class.");

  throw_if_cancelled(context);
  if (sources.scaler) sources.scaler->apply(data.train, threads);
  data.scaler = sources.scaler ? *sources.scaler : Scaler::fit_and_apply(data.train, threads);
  data.scaler.apply(data.valid, threads);
  merge_rare_ids(data.train, unknown_keys(data.schema.names(Role::kSparse)),
                 static_cast<std::uint32_t>(options.min_count), threads, context);
  return data;
}

}  // namespace shoal

#include "data/training_data.h"

#include <numeric>

#include "base/checks.h"
#include "base/report.h"
#include "data/cells.h"
#include "data/digest.h"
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

double sum_of_labels(const Rows& rows, const Hosts& hosts) {
  double sum = 0;
  const double own = std::accumulate(rows.labels.begin(), rows.labels.end(), 0.0);
  for (const std::string& theirs : hosts.all_gather(Writer().put(own).bytes())) sum += Reader(theirs).get<double>();
  return sum;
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
                     const Context& context, const Hosts& hosts, std::uint64_t grain) {
  TrainingData data{.schema = sources.schema, .share = RowShare(hosts, hosts.self(), grain)};
  check_trainable(data.schema, sources.train.name());
  announce_roles(data.schema, context);

  // The validation rows are fewer, so a fault in them shows sooner if they come first.
  const ReadPlan plan{data.schema, true, threads};
  const auto add_to_digest = [&](const Stretch& stretch, std::uint64_t rows_before) {
    if (!sources.wants_digest) return;
    const std::vector<std::uint64_t> sums = digest(stretch.rows, rows_before + stretch.first, threads, hosts);
    data.digest.resize(sums.size());
    std::transform(sums.begin(), sums.end(), data.digest.begin(), data.digest.begin(), std::plus());
  };
  if (sources.valid != nullptr) {
    Stretch valid = read_stretch(*sources.valid, plan, hosts, context);
    add_to_digest(valid, 0);
    data.valid = std::move(valid.rows);
    data.valid_rows = valid.total;
  }
  Stretch train = read_stretch(sources.train, plan, hosts, context);
  add_to_digest(train, data.valid_rows);
  const double fraction = sources.valid != nullptr ? 0 : options.valid_fraction.value_or(kDefaultValidFraction);
  const std::size_t held = std::min(fraction_of(train.total, fraction), train.total - 1);
  if (held > 0) {
    data.valid = hold_out(train.rows, held, options.loop.seed, train.first, train.total);
    data.valid_rows = held;
    train = Stretch(std::move(train.rows), hosts);
  }
  data.train_rows = train.total;
  data.train = deal(std::move(train), hosts, grain);
  for (const std::string& labels : hosts.gather(Writer().put_array(data.valid.labels).bytes())) {
    if (hosts.self() == 0) data.valid_labels.append(Reader(labels).array<float>());
  }

  const auto rows = static_cast<double>(data.train_rows);
  const double positives = sum_of_labels(data.train, hosts);
  const bool binary = data.schema.binary_labels;
  data.positive_rate = (positives + 1) / (rows + 2);
  inform(context,
         fmt::format("rows     {} to train on{}; {} {}to validate on", with_commas(data.train_rows),
                     binary ? fmt::format(", {:.1f}% positive", 100 * positives / rows) : "",
                     data.valid_rows == 0 ? "none" : with_commas(data.valid_rows), held > 0 ? "held out " : ""));
  if (binary && (positives == 0 || positives == rows)) warn(context, "the training rows are all of one class.");

  throw_if_cancelled(context);
  if (sources.scaler) sources.scaler->apply(data.train, threads);
  data.scaler = sources.scaler ? *sources.scaler : Scaler::fit_and_apply(data.train, threads, hosts);
  data.scaler.apply(data.valid, threads);
  merge_rare_ids(data.train, unknown_keys(data.schema.names(Role::kSparse)),
                 static_cast<std::uint32_t>(options.min_count), threads, context, hosts);
  return data;
}

}  // namespace shoal

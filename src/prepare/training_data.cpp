#include "prepare/training_data.h"

#include <cmath>
#include <numeric>

#include "base/checks.h"
#include "base/clock.h"
#include "base/messages.h"
#include "base/utf8.h"
#include "data/names.h"
#include "data/schema_inference.h"
#include "prepare/join_builder.h"
#include "prepare/leaks.h"
#include "prepare/ranking_options.h"
#include "prepare/row_weights.h"
#include "prepare/split.h"
#include "prepare/target_statistic.h"
#include "prepare/time_parts.h"
#include "prepare/unique_columns.h"

namespace shoal {
namespace {

/// Returns the share of so many rows that is held out unless an option says otherwise.
double default_valid_fraction(const Schema& schema, std::uint64_t rows) {
  constexpr double kFraction = 0.1;
  // Each costs a ranking of the whole catalogue, and takes a choice away from the few that its user has.
  constexpr double kMostRetrievalRows = 10'000;
  return schema.is_for_retrieval() ? std::min(kFraction, kMostRetrievalRows / static_cast<double>(rows)) : kFraction;
}

void announce_sides(const Schema& schema, const Context& context) {
  for (const Side side : kSides) {
    std::vector<std::string> names = {schema.id_of(side).name};
    for (const Column& column : schema.columns) {
      if (column.is_id && column.side == side && !column.is_input) names[0] += " (no input)";
      if (column.side == side && !column.is_id && is_feature(column.role) && names.back() != feature_of(column.name))
        names.push_back(feature_of(column.name));
    }
    inform(context, fmt::format("{:<8} {}", kSideNames.at(static_cast<std::size_t>(side)), listed(names)));
  }
}

void announce_roles(const Schema& schema, const Context& context) {
  for (const Label& label : schema.labels) {
    const std::string details = describe(label, !is_one_plain_label(schema.labels));
    inform(context, fmt::format("label    {}{}{}", listed({&label.name, 1}), details.empty() ? "" : ": ", details));
  }
  if (schema.is_for_retrieval()) announce_sides(schema, context);
  for (const Role role : {Role::kWeight, Role::kDense, Role::kSparse, Role::kMulti, Role::kTime, Role::kIgnored}) {
    std::vector<std::string> names;
    for (const std::string& name : schema.names(role)) {
      // A vector is named by its first and its last element.
      const std::optional<VectorElement> element = VectorElement::of(name);
      const bool goes_on =
          element && element->index > 0 && !names.empty() && names.back().starts_with(element->vector + "[");
      if (goes_on) names.back() = fmt::format("{}[0..{}]", element->vector, element->index);
      if (!goes_on) names.push_back(name);
    }
    if (!names.empty()) inform(context, fmt::format("{:<8} {}", role_name(role), listed(names)));
  }
  for (const auto& [name, item, user, time, condition, has_dates] : schema.histories) {
    inform(context, printable(fmt::format("history  {}: each {}'s last {} of {}, by {}{}", name, user,
                                          std::ranges::find(schema.columns, name, &Column::name)->slots, item, time,
                                          condition.empty() ? "" : ", if " + condition)));
  }
  for (const Column& column : schema.columns) {
    if (column.role != Role::kIgnored || column.has_given_role ||
        std::ranges::count(schema.histories, column.name, &History::condition) == 0)
      continue;
    inform(context,
           fmt::format(
               "note     column {} is an outcome of its row, so it is left out. Name it as dense or sparse to keep it.",
               in_quotes(column.name)));
  }
  for (const Message& warning : schema.warnings) warn(context, warning);
  for (const StepOptions& step : schema.steps)
    inform(context, fmt::format("step     {} {}{}{}", step.name, listed(step.columns),
                                step.argument.empty() ? "" : ": ", printable(step.argument)));
}

/// Moves the rows of `all` to the two sets, with only the keys that `narrow` leaves, and without some negatives. The
/// training rows get their `tags`, unless that is null.
RowStore divide(HostRows all, const Split* split, const RowStore* tags, const RowTransform& narrow,
                const TrainOptions& options, const PassContext& passes, TrainingData& data) {
  RowShape shape = data.schema.shape();
  shape.weighted = all.rows.shape().weighted;
  // Without a split, these are the validation rows.
  shape.grouped = (split == nullptr || options.listwise) && all.rows.shape().grouped;
  shape.tagged = tags != nullptr;
  RowStore train(shape, passes.limits);
  RowAppender appender(train);
  const Random chance(options.loop.seed, Stream::kNegatives);
  const std::optional<Field> item =
      data.schema.is_for_retrieval() ? std::optional(data.schema.id_of(Side::kItem)) : std::nullopt;
  scan(all.rows, passes, [&](Rows& piece, std::size_t first) {
    narrow(piece);
    const std::size_t end = first + piece.size();
    if (Rows tagged; tags != nullptr) {
      tags->read({first, end}, tagged);
      piece.tagged = true;
      piece.tags = std::move(tagged.tags);
    }
    const std::vector<bool> is_held =
        split != nullptr ? split->are_held({first, end}) : std::vector<bool>(piece.size());
    const auto held = std::make_shared<Rows>(piece.shape());
    piece.keep_if([&](std::size_t row) {
      if (item && !is_choice(*item, piece, row)) return false;
      if (is_held[row]) held->append(piece, row);
      return !is_held[row] &&
             (piece.labels_of(row)[0] > 0 || chance.uniform(all.first + first + row) < options.keep_negatives);
    });
    const auto place = std::make_shared<std::size_t>();
    const auto in_order = [&, held, end, place] {
      *place = appender.reserve(piece.size());
      data.valid.append(*held);
      all.rows.discard_before(end);
    };
    return Continuation{in_order, [&, place] { appender.write(*place, piece); }};
  });
  return train;
}

/// Adds the ids of the other hosts to those of the first.
void gather_ids(Dictionary& ids, const Hosts& hosts) {
  if (hosts.count() == 1) return;
  Writer own;
  for (std::size_t i = 0; hosts.self() > 0 && i < ids.size(); ++i) own.put(ids.keys()[i]).put_array(ids.text(i));
  for (const std::string& message : hosts.gather(own.bytes())) {
    for (Reader items(message); hosts.self() == 0 && !items.rest().empty();) {
      const auto key = items.get<std::uint64_t>();
      ids.add(key, items.text());
    }
  }
}

bool holds_out_none(const TrainOptions& options, bool has_valid_source) {
  return has_valid_source || options.valid_fraction == 0;
}

/// Returns the labels' tasks. In training, a label that a user's own loss gives its meaning counts as any number.
std::vector<Task> tasks_in_training(const std::vector<Label>& labels) {
  std::vector<Task> tasks(labels.size());
  std::ranges::transform(labels, tasks.begin(), &Label::task);
  std::ranges::replace(tasks, Task::kCustom, Task::kRegression);
  return tasks;
}

}  // namespace

void TrainingSources::continue_from(const Schema& earlier, const Preprocessor& fitted, bool keeps_knots) {
  earlier_joins = fitted.joins;
  earlier_statistics = fitted.statistics;
  knots = keeps_knots ? std::optional(fitted.knots.for_columns(earlier, schema)) : std::nullopt;
}

void check_data_options(const TrainOptions& options, bool has_valid_source) {
  for (const std::string& spelling : options.columns.na) {
    require(is_utf8(spelling), "--na", "UTF-8 text", in_quotes(spelling));
  }
  for (const StepOptions& step : options.columns.preprocess) const StepSpec known(step);
  threads_within(options.memory_limit, 1);
  // A split by time may also choose the folds of statistics, which `read_and_split` knows of.
  const SplitRule::Kind kind = SplitRule(options.split).kind;
  if (kind != SplitRule::Kind::kRandom && kind != SplitRule::Kind::kTime && holds_out_none(options, has_valid_source))
    throw InputError(format_message("{--split} says which rows to hold out, but none are."));
  if (!options.group.empty() && options.valid_fraction == 0 && !options.listwise)
    throw InputError(format_message("{--group} is for the validation rows, but there are none."));
  if (options.valid_fraction && has_valid_source)
    throw InputError(format_message("{--valid} and {--valid-fraction} cannot be used together."));
}

double logit_offset(const TrainOptions& options) { return -std::log(options.keep_negatives); }

SplitData read_and_split(const TrainingSources& sources, const TrainOptions& options, const PassContext& passes) {
  const Hosts& hosts = passes.hosts;
  const Schema& read = sources.schema;
  if (sources.needs_label) check_trainable(read, sources.train.name());
  if (options.keep_negatives < 1 && read.labels.size() > 1)
    throw InputError(format_message("{--keep-negatives} needs a single label, because it leaves out whole rows."));
  if (options.keep_negatives < 1 && !read.labels.empty() && read.labels[0].task != Task::kBinary)
    throw InputError(format_message(
        "{--keep-negatives} needs a binary task with the loss of cross-entropy, to correct the predictions."));
  const bool retrieves = read.is_for_retrieval();
  if (!retrieves) check_ranking(options.group, options.loop.top, options.listwise, tasks_in_training(read.labels));
  // A mistyped column is refused before the rows are read.
  TargetStatistic::check_entries(options.model.statistics, read);
  const SplitRule rule(options.split);
  // The folds of the statistics follow the groups or the times of the split.
  const bool may_have_folds = !options.model.statistics.empty() || sources.keeps_tags;
  if (rule.kind == SplitRule::Kind::kTime && holds_out_none(options, sources.valid != nullptr) && !may_have_folds) {
    throw InputError(format_message(
        "{--split} says which rows to hold out, but none are. Then it is only for the folds of {--statistics}."));
  }
  // Such groups need not be a column of the schema, as the queries of a libsvm file are not.
  const bool holds_out_groups = options.loop.top && options.split == "group:" + options.group;
  const auto ids = options.tables.keep_ids ? std::make_shared<Dictionary>() : nullptr;
  announce_roles(read, passes.context);
  JoinBuilder joins(read, sources.earlier_joins.get(), passes);
  for (const JoinSource& table : sources.tables) joins.add_table(table, ids.get());
  const Schema keyed = joins.keyed_schema();
  const ReadPlan train_plan{.schema = keyed,
                            .threads = passes.threads,
                            .with_weight = true,
                            .tag = holds_out_groups ? SplitColumn{options.group} : rule.tag(read),
                            .group = sources.valid == nullptr || options.listwise ? options.group : "",
                            .ids = ids.get()};

  // The validation rows are fewer, so a fault in them shows sooner if they come first.
  std::optional<ReadResult> valid;
  const bool weighs_validation =
      sources.revision > kFirstRevision &&
      (sources.valid != nullptr ? has_weights(*sources.valid, read, passes.context) : train_plan.shape().weighted);
  if (sources.valid != nullptr) {
    valid = read_host_rows(*sources.valid,
                           {.schema = keyed,
                            .threads = passes.threads,
                            .with_weight = weighs_validation,
                            .group = options.group,
                            .ids = retrieves ? ids.get() : nullptr},
                           passes);
  }
  const double began_at = now();
  ReadResult all = read_host_rows(sources.train, train_plan, passes, rule.kind == SplitRule::Kind::kStratified);
  // The training rows come first, so that their histories have nothing of the validation rows.
  joins.fill(all.host_rows, sources.train.name());
  if (valid) joins.fill(valid->host_rows, sources.valid->name());
  joins.keep_latest();
  TrainingData data{.schema = read,
                    .train = RowStore(),
                    .valid = RowStore(),
                    .skipped_rows = all.skipped + (valid ? valid->skipped : 0),
                    .ids = ids,
                    .as_read = read,
                    .read_seconds = now() - began_at,
                    .revision = sources.revision};
  if (ids) gather_ids(*ids, hosts);
  if (sources.wants_digest && valid) add_to_digest(valid->host_rows, 0, read, passes, data.digest);
  if (sources.wants_digest) add_to_digest(all.host_rows, valid ? valid->host_rows.total : 0, read, passes, data.digest);

  leave_out(find_unique_columns(all.host_rows, read, passes), data.schema, passes.context);
  for (Column& column : data.schema.columns) column.may_be_unique = false;
  const RowTransform narrow = narrowing(read, data.schema);
  const bool is_narrower = data.schema.shape().key_width < read.shape().key_width;
  RowShape valid_shape = data.schema.shape();
  valid_shape.grouped = !options.group.empty();
  valid_shape.weighted = weighs_validation;
  data.valid = RowStore(valid_shape, passes.limits);
  if (valid)
    data.valid = is_narrower ? divide(std::move(valid->host_rows), nullptr, nullptr, narrow, {}, passes, data)
                             : std::move(valid->host_rows.rows);

  const std::uint64_t read_rows = all.host_rows.total;
  const Split split(rule, valid ? 0 : options.valid_fraction.value_or(default_valid_fraction(read, read_rows)),
                    options.loop.seed, all, passes);
  const bool keeps_tags = train_plan.tag && may_have_folds;
  const RowStore* tags = keeps_tags ? &all.tags : nullptr;
  const bool changes = is_narrower || keeps_tags || split.holds_any() || options.keep_negatives < 1 || retrieves;
  HostRows train = changes
                       ? HostRows(divide(std::move(all.host_rows), &split, tags, narrow, options, passes, data), hosts)
                       : std::move(all.host_rows);
  if (train.total == 0 && retrieves)
    throw InputError(fmt::format("{}: no training row has an item and a weight above 0.", sources.train.name()));
  if (train.total == 0) throw InputError(format_message("{--keep-negatives} leaves no rows to train on."));
  data.train_rows = train.total;
  data.valid_rows = hosts.sum(data.valid.size());
  if (const std::uint64_t kept = train.total + (valid ? 0 : data.valid_rows); retrieves && kept < read_rows) {
    inform(passes.context, fmt::format("note     {} with no item{} left out.", counted(read_rows - kept, "row"),
                                       train_plan.shape().weighted ? " or a weight of 0" : ""));
  }
  if (sources.needs_label) {
    if (!retrieves) warn_of_leaks(train, data.schema, passes);
    settle_time_parts(train, data.schema, passes);
  } else {
    // Without a model, nothing could depend on a part too much.
    for (Column& column : data.schema.columns) column.is_unused = {};
  }
  std::shared_ptr<const Joins> kept_joins = joins.finish(data.schema);
  return {std::move(data), std::move(train), std::move(kept_joins), split.holds_any()};
}

}  // namespace shoal

#include "prepare/training_data.h"

#include <cmath>
#include <map>
#include <numeric>

#include "base/checks.h"
#include "base/clock.h"
#include "base/messages.h"
#include "base/utf8.h"
#include "data/names.h"
#include "data/schema_inference.h"
#include "prepare/join_builder.h"
#include "prepare/leaks.h"
#include "prepare/out_of_fold.h"
#include "prepare/ranking_options.h"
#include "prepare/rare_ids.h"
#include "prepare/row_weights.h"
#include "prepare/split.h"
#include "prepare/time_parts.h"
#include "prepare/unique_columns.h"

namespace shoal {
namespace {

constexpr double kDefaultValidFraction = 0.1;

void announce_roles(const Schema& schema, const Context& context) {
  for (const Label& label : schema.labels) {
    const std::string details = describe(label, !is_one_plain_label(schema.labels));
    inform(context, fmt::format("label    {}{}{}", listed({&label.name, 1}), details.empty() ? "" : ": ", details));
  }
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

/// Says so if the histories of training rows may have the items of rows that `rule` holds out.
void announce_overlap(const Schema& schema, const SplitRule& rule, const Context& context) {
  for (const History& history : schema.histories) {
    const bool holds_out_users = rule.kind == SplitRule::Kind::kGroup && equal_ignoring_case(rule.column, history.user);
    if (rule.kind == SplitRule::Kind::kTime || holds_out_users) continue;
    return inform(context,
                  fmt::format("note     the histories of later training rows have the validation rows' items{}, which "
                              "may flatter the metrics. To avoid that, use --split time:{}.",
                              history.condition.empty() ? "" : " and so their outcomes", printable(history.time)));
  }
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

/// Returns the frequent ids by the names of their tables, since one that is frequent in one column has its row in all
/// that share the table. A history repeats an item in many rows, so it is not counted.
std::map<std::string, KeyIndex> frequent_ids(const TrainingData& data, std::vector<Field> fields, int min_count,
                                             const PassContext& passes, const RowTransform& preprocess) {
  const auto is_history = [&](const Field& field) { return data.schema.history_named(field.name) != nullptr; };
  std::map<std::string, KeyIndex> by_table;
  for (const Field& field : fields) {
    if (is_history(field)) by_table[field.table].insert(ColumnKeys(field.table).missing());
  }
  std::erase_if(fields, is_history);
  std::vector<KeyIndex> frequent =
      frequent_keys(data.train, fields, static_cast<std::uint32_t>(min_count), passes, preprocess);
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const auto [shared, is_first] = by_table.try_emplace(fields[i].table);
    if (is_first) {
      shared->second = std::move(frequent[i]);
    } else {
      for (const std::uint64_t key : frequent[i].keys()) shared->second.insert(key);
    }
  }
  return by_table;
}

/// Names the dense columns whose values differ by less than float32 can tell, or hardly more.
void warn_of_lost_digits(const TrainingData& data, const Context& context) {
  const Scaler& scaler = data.preprocessor.scaler;
  std::vector<std::string> names;
  std::size_t dense = 0;
  for (const Column& column : data.schema.columns) {
    if (column.role != Role::kDense) continue;
    if (scaler.enabled && (scaler.is_coarse(dense) || (column.rounds_to_one_value && scaler.factors.at(dense) == 0)))
      names.push_back(column.name);
    ++dense;
  }
  if (names.empty()) return;
  warn(context,
       fmt::format("the values of dense column{} {} differ only beyond the 7 digits that float32 holds, so little or "
                   "nothing can be learned from them. Subtract a constant from them first.",
                   names.size() == 1 ? "" : "s", listed(names)));
}

void fit_knots(const TrainingSources& sources, int count, const FitData& fitting, TrainingData& data) {
  Preprocessor& preprocessor = data.preprocessor;
  preprocessor.knots = Knots::fit(
      data.schema, static_cast<std::size_t>(count), fitting, [&](Rows& piece) { preprocessor.apply_steps(piece); },
      sources.knots.value_or(Knots::Values()));
  if (preprocessor.knots.columns.empty() && !sources.knots)
    warn(fitting.passes.context,
         format_message("there is no dense column other than vectors, so {--knots} has no effect."));
}

/// Fits the statistics, if there are any, and returns their inputs for the training rows.
std::optional<OutOfFoldInputs> fit_statistics(const TrainingSources& sources, const TrainOptions& options,
                                              const FitData& fitting, TrainingData& data) {
  std::vector<Statistic> statistics = Statistic::all_of(options.model.statistics, data.schema);
  if (statistics.empty() && !options.model.statistics.empty())
    warn(fitting.passes.context, format_message("too few columns hold single ids, so {--statistics} has no effect."));
  if (statistics.empty()) return std::nullopt;
  OutOfFoldInputs inputs(
      std::move(statistics), data.schema, options, fitting, [&](Rows& piece) { data.preprocessor.apply_steps(piece); },
      sources.earlier_statistics.get());
  data.preprocessor.statistics = inputs.statistics();
  return inputs;
}

/// Preprocesses the training rows, and returns the statistics of their labels.
std::vector<LabelStatistics> finish_rows(const TrainingSources& sources, const TrainOptions& options,
                                         std::optional<OutOfFoldInputs> out_of_fold, const PassContext& passes,
                                         TrainingData& data) {
  const Preprocessor& preprocessor = data.preprocessor;
  const std::size_t added = preprocessor.added_width();
  rewrite(data.valid, added, passes, [&](Rows& piece, std::size_t /*first*/) {
    preprocessor.apply(piece);
    return Continuation();
  });
  const std::vector<Field> fields = options.min_count > 1 ? data.schema.fields() : std::vector<Field>();
  const std::map<std::string, KeyIndex> frequent =
      frequent_ids(data, fields, options.min_count, passes, [&](Rows& piece) { preprocessor.apply_steps(piece); });
  std::vector<LabelStatistics> totals = label_statistics(Rows(data.train.shape()), data.schema.labels);
  rewrite(data.train, added, passes, [&](Rows& piece, std::size_t first) {
    preprocessor.apply(piece,
                       [&](const Rows& /*rows*/, kernels::Matrix out) { out_of_fold->write_inputs(first, out); });
    for (const Field& field : fields) merge_rare_ids(piece, field, frequent.at(field.table), sources.is_known);
    return [&, own = label_statistics(piece, data.schema.labels), end = first + piece.size()] {
      if (out_of_fold) out_of_fold->discard_before(end);
      for (std::size_t i = 0; i < totals.size(); ++i) totals[i].add(own[i]);
    };
  });
  return sum_over_hosts(totals, passes.hosts);
}

/// Gives each column without a cap the slots for its longest list, so that padding cuts none of these rows.
void fit_slots(TrainingData& data, const Hosts& hosts) {
  for (const Field& field : data.schema.fields()) {
    Column& column = data.schema.columns[field.column];
    if (!field.is_list() || column.is_capped) continue;
    column.slots = std::ranges::max(hosts.join(
        std::vector{column.slots, data.train.longest_list(field.index), data.valid.longest_list(field.index)}));
  }
}

void announce_rows(const TrainingData& data, bool is_held_out, const TrainOptions& options, const Context& context) {
  const std::vector<Label>& labels = data.schema.labels;
  const bool binary = labels.size() == 1 && labels[0].task == Task::kBinary;
  inform(
      context,
      fmt::format(
          "rows     {} to train on{}{}; {} {}to validate on", with_commas(data.train_rows),
          binary ? fmt::format(", {:.1f}% positive", 100 * data.labels[0].moments.sum / data.labels[0].moments.count)
                 : "",
          options.keep_negatives < 1 ? fmt::format(" with {:g}% of the negatives", 100 * options.keep_negatives) : "",
          data.valid_rows == 0 ? "none" : with_commas(data.valid_rows), is_held_out ? "held out " : ""));
  for (std::size_t i = 0; labels.size() > 1 && i < labels.size(); ++i)
    inform(context, fmt::format("         {}: {}", printable(labels[i].name),
                                describe(data.labels[i], labels[i], data.train_rows)));
  if (options.loop.top && is_held_out) inform(context, "split    " + printable(options.split));
  if (data.groups) {
    inform(context, fmt::format("loss     listwise, in {} of up to {}", counted(data.groups->sizes.size(), "group"),
                                counted(std::ranges::max(data.groups->sizes), "row")));
  }
  if (data.train.is_on_disk()) {
    inform(context, fmt::format("on disk  {} of encoded rows", in_bytes(data.train.bytes() + data.valid.bytes())));
  }
  for (std::size_t i = 0; i < labels.size(); ++i) {
    const Moments& own = data.labels[i].moments;
    if (labels[i].task == Task::kBinary && (own.sum == 0 || own.sum == own.count))
      warn(context,
           fmt::format("the training rows are all of one class{}.", binary ? "" : " of " + in_quotes(labels[i].name)));
  }
}

void require_labelled_rows(const TrainingData& data, const std::string& origin) {
  for (std::size_t i = 0; i < data.labels.size(); ++i) {
    if (data.labels[i].weight() > 0) continue;
    if (data.labels.size() == 1) throw InputError(origin + ": all training rows have a weight of 0.");
    throw InputError(fmt::format("{}: the label {} is missing in all training rows{}.", origin,
                                 in_quotes(data.schema.labels[i].name),
                                 data.train.shape().weighted ? " whose weight is above 0" : ""));
  }
}

/// Returns the labels' tasks. In training, a label that a user's own loss gives its meaning counts as any number.
std::vector<Task> tasks_in_training(const std::vector<Label>& labels) {
  std::vector<Task> tasks(labels.size());
  std::ranges::transform(labels, tasks.begin(), &Label::task);
  std::ranges::replace(tasks, Task::kCustom, Task::kRegression);
  return tasks;
}

}  // namespace

void check_data_options(const TrainOptions& options, bool has_valid_source) {
  for (const std::string& spelling : options.columns.na) {
    require(is_utf8(spelling), "--na", "UTF-8 text", in_quotes(spelling));
  }
  for (const StepOptions& step : options.columns.preprocess) const StepSpec known(step);
  threads_within(options.memory_limit, 1);
  if (SplitRule(options.split).kind != SplitRule::Kind::kRandom && (has_valid_source || options.valid_fraction == 0))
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
  check_ranking(options.group, options.loop.top, options.listwise, tasks_in_training(read.labels));
  // A mistyped column is refused before the rows are read.
  Statistic::all_of(options.model.statistics, read);
  const SplitRule rule(options.split);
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
    valid = read_host_rows(
        *sources.valid,
        {.schema = keyed, .threads = passes.threads, .with_weight = weighs_validation, .group = options.group}, passes);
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

  const Split split(rule, valid ? 0 : options.valid_fraction.value_or(kDefaultValidFraction), options.loop.seed, all,
                    passes);
  // The folds of the statistics follow the groups or the times of the split.
  const bool keeps_tags = train_plan.tag && (!options.model.statistics.empty() || sources.awaits_choice);
  const RowStore* tags = keeps_tags ? &all.tags : nullptr;
  const bool changes = is_narrower || keeps_tags || split.holds_any() || options.keep_negatives < 1;
  HostRows train = changes
                       ? HostRows(divide(std::move(all.host_rows), &split, tags, narrow, options, passes, data), hosts)
                       : std::move(all.host_rows);
  if (train.total == 0) throw InputError(format_message("{--keep-negatives} leaves no rows to train on."));
  data.train_rows = train.total;
  data.valid_rows = hosts.sum(std::vector{data.valid.size()})[0];
  if (sources.needs_label) {
    warn_of_leaks(train, data.schema, passes);
    settle_time_parts(train, data.schema, passes);
  } else {
    // Without a model, nothing could depend on a part too much.
    for (Column& column : data.schema.columns) column.is_uncovered = {};
  }
  std::shared_ptr<const Joins> kept_joins = joins.finish(data.schema);
  return {std::move(data), std::move(train), std::move(kept_joins), split.holds_any()};
}

TrainingData preprocess(SplitData split, const TrainingSources& sources, const TrainOptions& options,
                        const PassContext& passes, std::uint64_t grain) {
  const Hosts& hosts = passes.hosts;
  TrainingData data = std::move(split.data);
  std::optional<GroupSorter> groups;
  if (options.listwise) groups.emplace(split.train, options.group, passes);
  if (groups && options.loop.progressive && !groups->are_contiguous()) {
    throw InputError(
        format_message("{--progressive} trains in the order of the data, so under the listwise loss the rows of each "
                       "group must be neighbours. Sort the data by column {}.",
                       in_quotes(options.group)));
  }
  data.share = RowShard(hosts, hosts.self(), grain);
  data.train = distribute_rows(std::move(split.train), passes, grain);

  const FitData fitting{data.train, data.share, data.train_rows, passes, sources.revision};
  data.preprocessor =
      Preprocessor::fit(data.schema, fitting, sources.steps ? &*sources.steps : nullptr, sources.scaler);
  if (options.model.knots > 0) fit_knots(sources, options.model.knots, fitting, data);
  data.preprocessor.stages = sources.stages;
  data.preprocessor.joins = split.joins;
  if (sources.needs_label) warn_of_lost_digits(data, passes.context);
  if (sources.revision > kFirstRevision) {
    // Training rows without any weight are refused below.
    if (normalize_weights(data.train, passes) && !normalize_weights(data.valid, passes)) {
      throw InputError(fmt::format("{}: all validation rows have a weight of 0. Validate on other rows, or on none.",
                                   (sources.valid != nullptr ? *sources.valid : sources.train).name()));
    }
  }
  data.labels = finish_rows(sources, options, fit_statistics(sources, options, fitting, data), passes, data);
  require_labelled_rows(data, sources.train.name());
  fit_slots(data, hosts);
  if (groups) data.groups = std::move(*groups).sort(data.train, data.share, grain);
  announce_rows(data, split.is_held_out, options, passes.context);
  if (split.is_held_out) announce_overlap(data.schema, SplitRule(options.split), passes.context);
  return data;
}

TrainingData prepare(const TrainingSources& sources, const TrainOptions& options, const PassContext& passes,
                     std::uint64_t grain) {
  return preprocess(read_and_split(sources, options, passes), sources, options, passes, grain);
}

}  // namespace shoal

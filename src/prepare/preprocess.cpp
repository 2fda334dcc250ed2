// This file has the second half of preparing a run's rows: all that is fitted on them after `read_and_split`.

#include <map>

#include "base/messages.h"
#include "base/text.h"
#include "data/names.h"
#include "prepare/out_of_fold.h"
#include "prepare/rare_ids.h"
#include "prepare/row_weights.h"
#include "prepare/split.h"
#include "prepare/training_data.h"

namespace shoal {
namespace {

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
  std::vector<TargetStatistic> statistics = TargetStatistic::all_of(options.model.statistics, data.schema);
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
  if (options.follow && !options.warm_start.empty()) return;
  if (options.follow)
    return inform(context, fmt::format("fitted   the preprocessing on the first {}", counted(data.train_rows, "row")));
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
  if (data.retrieval) inform(context, "items    " + with_commas(data.retrieval->catalog->size()));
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

}  // namespace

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
  std::optional<ItemCatalog> catalog;
  if (data.schema.is_for_retrieval()) {
    catalog = ItemCatalog::collect(data.schema, split.train.rows, data.valid, sources.earlier_catalog.get(),
                                   data.ids.get(), passes);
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
  if (catalog) {
    data.retrieval = std::make_shared<RetrievalData>(std::move(*catalog), data.schema, data.train, data.valid, passes);
    if (hosts.sum(data.valid.size()) == 0) data.valid_rows = 0;
  }
  if (groups) data.groups = std::move(*groups).sort(data.train, data.share, grain);
  announce_rows(data, split.is_held_out, options, passes.context);
  if (split.is_held_out) announce_overlap(data.schema, SplitRule(options.split), passes.context);
  return data;
}

}  // namespace shoal

// This file has how a `Run` gets its rows, and checks them against the checkpoint that it resumes.

#include <fmt/ranges.h>

#include "api/run.h"
#include "base/messages.h"
#include "base/report.h"
#include "base/text.h"
#include "model/column_widths.h"
#include "model/columns_json.h"
#include "model/model_options.h"
#include "prepare/classes.h"
#include "train/builtin_parts.h"
#include "train/selector.h"

namespace shoal {
namespace {

/// Returns the first host's scaler on all hosts.
std::optional<Scaler> broadcast(const std::optional<Scaler>& own, const Hosts& hosts) {
  Writer message;
  if (own) own->write(message);
  const std::string heard = hosts.broadcast(message.bytes());
  Reader items(heard);
  return heard.empty() ? std::nullopt : std::optional(Scaler::read(items));
}

/// Returns the first host's knots on all hosts.
std::optional<Knots::Values> broadcast(const std::optional<Knots::Values>& own, const Hosts& hosts) {
  const std::string heard = hosts.broadcast(own ? Json(*own).dump() : "");
  return heard.empty() ? std::nullopt : std::optional(Json::parse(heard).get<Knots::Values>());
}

/// Throws unless all hosts have the same order of labels, the same joins and the same histories. Comparing the data
/// would not show that, and it decides which collectives come first.
void require_same_labels_and_joins(const TrainingSources& sources, const Hosts& hosts) {
  const Schema& schema = sources.schema;
  const auto require_same = [&](const char* flag, const std::vector<std::string>& own) {
    const std::string text = own.empty() ? "none" : printable(fmt::format("{}", fmt::join(own, ", ")));
    Writer message;
    const std::string heard = hosts.broadcast(message.put_texts(own).put_array(text).bytes());
    if (Reader first(heard); first.texts() != own) {
      throw InputError(format_message("{} gives {} here, but {} on rank 0. Start all ranks with the same settings.",
                                      Message::option(flag), text, std::string(first.text())));
    }
  };
  std::vector<std::string> joins;
  joins.reserve(sources.tables.size());
  for (const JoinSource& table : sources.tables) joins.push_back("a table by " + table.key + "=" + table.own_key);
  std::vector<std::string> histories;
  std::vector<std::string> conditions;
  for (const Column& column : schema.columns) {
    if (column.origin == Column::Origin::kJoin && is_feature(column.role)) joins.push_back(column.name);
    if (const History* history = schema.history_named(column.name)) {
      histories.push_back(
          fmt::format("{}={}:{}={} by {}", column.name, history->item, history->user, column.slots, history->time));
      if (!history->condition.empty()) conditions.push_back(history->condition);
    }
  }
  require_same("--label", schema.label_names());
  require_same("--join", joins);
  require_same("--history", histories);
  require_same("--history-if", conditions);
}

/// Warns of the training rows that do not suit a model in which each label can only follow the one before it.
void warn_of_broken_chain(const TrainingData& data, const std::string& model, const Context& context) {
  const std::vector<Label>& labels = data.schema.labels;
  if (!catalog_entry(model).chains_labels || !std::ranges::all_of(labels, has_logit, &Label::task)) return;
  for (std::size_t i = 1; i < labels.size(); ++i) {
    const std::string label = in_quotes(labels[i].name);
    const std::string earlier = in_quotes(labels[i - 1].name);
    if (const std::uint64_t rows = data.labels[i].positives_after_zero; rows > 0) {
      warn(context, format_message("{} is positive without {} in {}, but in the model {} each label of {--label} can "
                                   "only follow the one before it.",
                                   label, earlier, counted(rows, "training row"), model));
    }
    if (const std::uint64_t rows = data.labels[i].missing_after_zero; rows > 0) {
      warn(context, fmt::format("{} is missing in {} where {} is 0. The model {} must learn from those too, or it "
                                "predicts too much: give them a 0.",
                                label, counted(rows, "training row"), earlier, model));
    }
  }
}

}  // namespace

GuessLevel Run::guesses() {
  const GuessLevel own = restart_state_->fingerprint.resolve_guesses(
      setup_.is_builtin || setup_.has_twin ? GuessLevel::kFull : GuessLevel::kPlain);
  return membership_->hosts().join(std::vector{own})[0];
}

int Run::revision() {
  return membership_->hosts().join(std::vector{restart_state_->fingerprint.resolve_revision()})[0];
}

PassContext Run::passes(const Context& context) const {
  return {membership_->placement().readers, context, membership_->hosts(), options_.memory_limit, options_.text.cache};
}

TrainingData Run::prepare(TrainingSources sources) {
  RunFingerprint& fingerprint = restart_state_->fingerprint;
  Context context = membership_->context();
  if (report_.workers != 0) context = without_messages(context);  // An earlier attempt has logged the same messages.
  sources.revision = revision();
  resolve_tables(sources.revision);
  forget_choice();
  follow_first_host(report_.auto_choice);
  if (warm_) warm_->take_preprocessing(sources, options_.model, context);
  require_same_labels_and_joins(sources, membership_->hosts());
  if (sources.schema.is_for_retrieval() != (options_.model.name == kRetrievalModel))
    throw InputError(format_message("{--user} and {--item} are for the model two-tower, which needs both."));
  if (sources.schema.is_for_retrieval() && !sources.stages.empty())
    throw InputError("retrieval reads users and items apart, so it cannot have a BatchMapper. Map the data first.");
  // A run that only takes batches has no model, whose default task would refuse some labels.
  const bool has_tasks = sources.needs_label || options_.model.task != ModelOptions().task;
  if ((setup_.is_builtin || setup_.has_twin) && has_tasks) set_tasks(sources.schema.labels, options_.model.task);
  // A user's module gets its lists padded.
  if (!setup_.is_builtin && !setup_.has_twin) sources.schema = sources.schema.capped();
  set_weights(sources.schema.labels, options_.label_weights);
  // A mistyped `--select` is refused before the rows are read.
  if (setup_.is_builtin && !setup_.only_prepares)
    static_cast<void>(Selector(options_.loop.select, heads_of(sources.schema.labels)));
  find_classes(sources.train, sources.schema, passes(context));
  bool scales_rates = resolve_columns(sources.schema, !sources.scaler || sources.scaler->enabled);
  if (std::optional<Scaler> earlier = broadcast(fingerprint.scaler(), membership_->hosts()))
    sources.scaler = std::move(earlier);
  if (std::optional<Knots::Values> earlier = broadcast(fingerprint.knots(), membership_->hosts()))
    sources.knots = std::move(earlier);
  fingerprint.restore_time_parts(sources.schema);
  // A stream will come to cover all hours and weekdays.
  for (Column& column : sources.schema.columns) {
    if (stream_ && !warm_) column.is_unused = {};
  }
  sources.wants_digest = wants_digest_;
  // A run that only measures reading has no model that a wrong guess could harm.
  if (!sources.needs_label) sources.schema.warnings.clear();

  const PassContext own_passes = passes(context);
  sources.keeps_tags = awaits_choice_ || report_.auto_choice;
  SplitData split = read_and_split(sources, options_, own_passes);
  double choosing = 0;
  if (awaits_choice_) {
    const double began_at = now();
    choose(split, sources, own_passes);
    choosing = now() - began_at;
    scales_rates = has_default_rates_;
  }
  const auto grain = static_cast<std::uint64_t>(membership_->plan().is_fully_async() ? options_.loop.batch_size : 1);
  TrainingData data = preprocess(std::move(split), sources, options_, own_passes, grain);
  if (report_.workers == 0) activity_.profile.add_reading(now() - started_at_ - choosing);
  if (stream_) adapt_to_stream(data);
  resolve_rows(data, scales_rates);
  return data;
}

void Run::adopt(const TrainingData& data) {
  guesses();
  revision();
  resolve_rows(data, resolve_columns(data.as_read, data.preprocessor.scaler.enabled));
}

bool Run::resolve_columns(const Schema& schema, bool is_scaled) {
  RunFingerprint& fingerprint = restart_state_->fingerprint;
  const bool scales_rates =
      setup_.is_builtin &&
      membership_->hosts().join(std::vector{fingerprint.resolve_rates(has_default_rates_) ? 1 : 0})[0] == 1;
  if (is_first() && !resumed_heads_) fingerprint.require_columns(schema, is_scaled);
  // A model stores the exact names of just those fields whose width is not the usual one.
  ColumnWidths& widths = options_.model.column_dims;
  widths = warm_ ? warm_->resolve_widths(widths, schema) : resolve_widths(widths, schema);
  std::erase_if(widths, [&](const auto& entry) { return entry.second == options_.model.dim; });
  return scales_rates;
}

void Run::resolve_rows(const TrainingData& data, bool scales_rates) {
  // A warm start that drops the last list has nothing left to pool.
  if (warm_ && data.schema.count(Role::kMulti) == 0 && options_.model.pooling == warm_->model().options.pooling)
    options_.model.pooling = ModelOptions().pooling;
  if (scales_rates) scale_learning_rates(options_, data.schema.fields().size(), has_default_rates_);
  if (!is_first()) return;
  if (wants_digest_) restart_state_->fingerprint.require_rows(data);
  if (report_.workers == 0 && data.valid_rows == 0 && (options_.loop.validate_every || options_.loop.patience))
    warn(membership_->context(),
         format_message("there are no validation rows, so {--validate-every} and {--patience} have no effect."));
  if (report_.workers == 0 && (setup_.is_builtin || setup_.has_twin))
    warn_of_broken_chain(data, options_.model.name, membership_->context());
  Json& subject = activity_.subject = {{"columns", Json::array()}};
  if (setup_.is_builtin || setup_.has_twin) subject["model"] = to_json(options_.model);
  for (const Column& column : data.schema.columns)
    subject["columns"].push_back({{"name", column.name}, {"role", role_name(column.role)}});
  if (!is_one_plain_label(data.schema.labels)) labels_to_json(data.schema.labels, subject);
}

}  // namespace shoal

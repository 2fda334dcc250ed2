#include "api/warm_start.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "api/averaged_state.h"
#include "api/starting_point.h"
#include "base/json.h"
#include "base/messages.h"
#include "base/report.h"
#include "base/text.h"
#include "data/warm_start_columns.h"
#include "model/model_folder.h"
#include "model/model_options.h"
#include "model/weight_transfer.h"
#include "options/settings.h"
#include "options/table.h"
#include "state/checkpoint_folder.h"
#include "train/fingerprint.h"
#include "train/run_folder.h"

namespace shoal {
namespace {

/// Whether the user has left an option for the earlier model to fill in.
bool is_left_open(const Option& option, const TrainOptions& options) {
  // The defaults of these two are a real choice, so it takes an empty text to leave them open.
  if (option.flag == "--model" || option.flag == "--task") return option.value_in(options) == Json("");
  return option.has_default_in(options) && !was_given(options, option.flag);
}

/// Returns the options that `model` was trained with, as far as it stores them.
TrainOptions options_of(const FrozenModel& model) {
  TrainOptions options = with_inheritable_settings(model.inheritable_settings);
  options.model = model.options;
  options.tables.fp16 = model.tables.front().shape().is_fp16;
  return options;
}

/// Returns whether the option is a size in a model that `auto` may have made, which is a DeepFM with an average. A
/// script may name the default size for it, because a run without flags once had that.
bool is_size_that_auto_chose(const Option& option, const TrainOptions& earlier) {
  return (option.flag == "--hidden" || option.flag == "--dim") && earlier.model.name == kAutoBaseModel &&
         earlier.average > 0;
}

std::string describe_setting(const Json& value) {
  if (!value.is_array()) return unquoted(value);
  std::vector<std::string> items;
  for (const Json& item : value) items.push_back(describe_setting(item));
  return fmt::format("[{}]", fmt::join(items, ", "));
}

bool has_weights_of(const SavedTensor& weights, const SavedTensor& whole) {
  return weights.values.size() <= whole.values.size() &&
         std::equal(weights.values.begin(), weights.values.end(), whole.values.begin());
}

/// Returns the tensors of `first` with the optimizer state that `earlier` holds for `model`, which `first` was made
/// from. The state of new weights is 0.
std::vector<SavedTensor> with_state_of(const std::vector<SavedTensor>& earlier, const FrozenModel& model,
                                       const std::shared_ptr<const FrozenModel>& first) {
  const WeightTransfer transfer(model, *first);
  const std::vector<Parameter>& sources = model.network->layout().parameters();
  std::vector<SavedTensor> tensors = Snapshot::of(first).layers;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Parameter& parameter = first->network->layout().parameters()[i];
    const Parameter* source = transfer.source_of(parameter);
    if (source == nullptr) continue;
    const SavedTensor& saved = earlier[static_cast<std::size_t>(source - sources.data())];
    tensors[i].shape[0] = saved.shape[0];
    tensors[i].values.resize(saved.shape[0] * parameter.size);
    for (std::size_t vector = 1; vector < saved.shape[0]; ++vector) {
      transfer.copy(*source, std::span(saved.values).subspan(vector * source->size, source->size), parameter,
                    std::span(tensors[i].values).subspan(vector * parameter.size, parameter.size));
    }
  }
  return tensors;
}

/// Returns, for each table of `first`, the table of `model` whose embeddings have that width, if there is one.
std::vector<std::optional<std::size_t>> earlier_tables(const FrozenModel& model, const FrozenModel& first) {
  const std::vector<std::size_t> earlier = table_widths(model.options, model.schema);
  std::vector<std::optional<std::size_t>> tables;
  for (const std::size_t width : table_widths(first.options, first.schema)) {
    const auto found = std::ranges::find(earlier, width);
    tables.emplace_back();
    if (found != earlier.end()) tables.back() = static_cast<std::size_t>(found - earlier.begin());
  }
  return tables;
}

}  // namespace

WarmStart::WarmStart(TrainOptions& options) : folder_(options.warm_start) {
  const fs::path folder = RunFolder::find_model(folder_);
  auto model = std::make_shared<FrozenModel>(load_model(folder));
  if (model->captured) {
    throw InputError(
        format_message("{}: holds a captured module, which is a {--warm-start} only for that module.", shown(folder)));
  }
  // Before models held these rules, only the record of their run did.
  if (model->schema.revision == kFirstRevision && model->inheritable_settings.empty())
    model->inheritable_settings = RunFolder::inheritable_settings_of_model(folder);
  model_ = std::move(model);
  take_model_options(options);
  options.tables.keep_ids |= static_cast<bool>(model_->ids);
}

void WarmStart::take_model_options(TrainOptions& options) {
  const bool deepens = options.model.name == "fnn" && model_->options.name == "fm";
  const bool has_lists = model_->schema.count(Role::kMulti) > 0;
  const TrainOptions earlier = options_of(*model_);
  // New columns may have any width, so `resolve_widths` checks these once the columns are known.
  options.model.column_dims.insert(earlier.model.column_dims.begin(), earlier.model.column_dims.end());
  for (const Option& option : option_table()) {
    const std::string& flag = option.flag;
    if (!option.is_of_model() || flag == "--column-dim") continue;
    if (deepens && flag != "--dim" && flag != "--task" && flag != "--pooling") continue;
    const Json stored = option.value_in(earlier);
    if (is_left_open(option, options)) option.set_in(options, stored);
    const Json wanted = option.value_in(options);
    const bool may_change = option.warm_start != Option::WarmStartRule::kFixed || (flag == "--pooling" && !has_lists);
    if (comparable_value(option, options) == comparable_value(option, earlier) || may_change) continue;
    if (is_size_that_auto_chose(option, earlier) && option.has_default_in(options)) {
      option.set_in(options, stored);
      kept_sizes_.push_back(format_message("{} {}", Message::option(flag), describe_setting(stored)));
      continue;
    }
    throw InputError(format_message("{}: the model has {} {}, and a warm start cannot change that to {}.",
                                    shown(folder_), Message::option(flag), describe_setting(stored),
                                    printable(describe_setting(wanted))));
  }
  for (const std::string& flag : options.given) require_model_takes(options.model.name, flag);
}

void WarmStart::take_table_settings(TrainOptions& options, bool is_builtin, const Context& context) const {
  const TrainOptions earlier = options_of(*model_);
  TrainOptions in_engine = options;  // What the options would be if the engine trained the model.
  std::vector<Message> kept;
  std::vector<Message> dropped;
  bool drops_table_setting = false;
  for (const Option& option : option_table()) {
    if (option.warm_start == Option::WarmStartRule::kIgnored || option.is_of_model()) continue;
    if (!is_left_open(option, options) || option.has_default_in(earlier) || !option.is_in_effect(in_engine)) continue;
    const Json stored = option.value_in(earlier);
    const bool is_kept = is_builtin || !option.is_engine_only;
    option.set_in(in_engine, stored);
    if (is_kept) option.set_in(options, stored);
    drops_table_setting |= !is_kept && option.section == Option::Section::kTable;
    (is_kept ? kept : dropped)
        .push_back(format_message("{} {}", Message::option(option.flag), describe_setting(stored)));
  }
  if (!kept_sizes_.empty()) {
    warn(context, format_message("{}: the model does not have the sizes of a plain DeepFM, and keeps its own {}.",
                                 shown(folder_), join_messages(kept_sizes_, " and ")));
  }
  if (!dropped.empty()) {
    const Message loss = format_message("{} was trained with {}, which its PyTorch twin goes on without.",
                                        shown(folder_), join_messages(dropped, ", "));
    // Without a table's settings the model may outgrow its memory, whereas the others only change how it learns.
    drops_table_setting ? warn(context, loss) : inform(context, "note     " + loss.text());
  }
  if (!kept.empty()) inform(context, fmt::format("warm     keeps {}", join_messages(kept, " ").text()));
}

void WarmStart::take_preprocessing(TrainingSources& sources, const ModelOptions& options,
                                   const Context& context) const {
  if (sources.stages.size() != model_->preprocessor.stages.size()) throw_needs_python(folder_);
  if (sources.revision == kFirstRevision) {
    // Such a run began with all of the model's columns and nothing else, whatever its options said.
    sources.schema = model_->schema;
    sources.steps = model_->preprocessor.steps;
    sources.scaler = model_->preprocessor.scaler;
    return;
  }
  Preprocessor kept = model_->preprocessor.for_columns(model_->schema, sources.schema);
  // An FNN that starts from an FM has new layers, and may have another number of knots.
  sources.continue_from(model_->schema, model_->preprocessor, options.knots == model_->options.knots);
  sources.steps = std::move(kept.steps);
  sources.scaler = std::move(kept.scaler);
  sources.earlier_catalog = model_->catalog;
  sources.is_known = [model = model_](std::uint64_t key) { return model->has_row(key); };

  const ColumnChanges changes(model_->schema, sources.schema);
  if (!changes.added.empty()) inform(context, "warm     adds " + listed(changes.added));
  if (!changes.dropped.empty()) inform(context, "warm     drops " + listed(changes.dropped));
  if (!changes.left_out.empty()) {
    inform(context,
           fmt::format("note     the model does not have {}. To add a column, name it as dense, sparse, multi or time.",
                       listed(changes.left_out)));
  }
  if (model_->options.name == "dlrm" &&
      (model_->schema.count(Role::kDense) == 0) != (sources.schema.count(Role::kDense) == 0))
    warn(context,
         "a DLRM has other layers with dense columns than without any, so its first layer starts mostly anew.");
}

ColumnWidths WarmStart::resolve_widths(ColumnWidths given, const Schema& schema) const {
  // The model's own entries may name columns that have been dropped.
  for (const auto& [name, width] : model_->options.column_dims) {
    if (given.contains(name) && given.at(name) == width) given.erase(name);
  }
  ColumnWidths widths = shoal::resolve_widths(given, schema);
  ColumnWidths by_ids;
  const std::vector<Field> earlier = model_->schema.fields();
  const std::vector<std::size_t> earlier_widths = field_widths(model_->options, model_->schema);
  for (std::size_t i = 0; i < earlier.size(); ++i) by_ids[earlier[i].table] = static_cast<int>(earlier_widths[i]);
  for (const Field& field : schema.fields()) {
    const auto kept = by_ids.find(field.table);
    if (kept == by_ids.end() || widths.emplace(field.name, kept->second).first->second == kept->second) continue;
    throw InputError(format_message(
        "{}: the model's embeddings for {} have {}, and a warm start cannot change that to {} with {--column-dim}.",
        shown(folder_), in_quotes(field.name), counted(static_cast<std::size_t>(kept->second), "value"),
        widths.at(field.name)));
  }
  return widths;
}

std::shared_ptr<const FrozenModel> WarmStart::first_model(FrozenModel blank, std::uint64_t seed) const {
  const auto first = std::make_shared<FrozenModel>(std::move(blank));
  for (const std::optional<std::size_t> earlier : earlier_tables(*model_, *first)) {
    const std::size_t width = first->network->graph().table_width(first->tables.size());
    first->tables.push_back(earlier ? model_->tables[*earlier] : FrozenTable::from_rows({}, {}, {width}));
    if (first->tables.back().width() != width)
      throw InputError(fmt::format("{}: the model's table rows do not fit this run's model.", shown(folder_)));
  }
  if (first->options.name == model_->options.name) {
    first->weights = WeightTransfer(*model_, *first).weights(seed);
  } else {
    first->weights = first->network->layout().initial_weights(seed);
    const Parameter& bias = *first->network->graph().output_bias();
    const Parameter& earlier = *model_->network->graph().output_bias();
    std::copy_n(&model_->weights[earlier.offset], std::min(earlier.size, bias.size), &first->weights[bias.offset]);
  }
  return first;
}

void WarmStart::find_optimizer_state(const TrainOptions& options, bool scales_rates, const Context& context) {
  const fs::path folder = CheckpointFolder(folder_).path_of(RunFolder::step_of_model(folder_).value_or(0));
  try {
    if (options.model.name == model_->options.name && Checkpoint::is_in(folder)) {
      const Checkpoint checkpoint = Checkpoint::open(folder, context);
      Snapshot whole = checkpoint.snapshot();
      if (whole.has_average) take_average(whole.layers);
      if (RunFingerprint(checkpoint).has_rules_of(options, scales_rates) &&
          std::ranges::equal(Snapshot::of(model_).layers, whole.layers, has_weights_of)) {
        keep_optimizer_values(whole.tables, model_, options);
        state_ = std::move(whole);
      }
    }
  } catch (const DamagedCheckpoint& error) {
    warn(context, error.message());
  }
  inform(context, fmt::format("warm     from {}{}", shown(folder_),
                              state_ ? ", with its optimizers' state" : "; the optimizers start anew"));
}

Snapshot WarmStart::take_snapshot(const std::shared_ptr<const FrozenModel>& first) {
  std::optional<Snapshot> whole = std::exchange(state_, std::nullopt);
  if (!whole) return Snapshot::of(first);
  whole->steps = 0;
  whole->layers = with_state_of(whole->layers, *model_, first);
  const std::vector<SavedTable> saved = std::exchange(whole->tables, Snapshot::of(first).tables);
  const std::vector<std::optional<std::size_t>> earlier = earlier_tables(*model_, *first);
  for (std::size_t i = 0; i < earlier.size(); ++i) {
    if (earlier[i]) whole->tables[i] = saved.at(*earlier[i]);
    whole->tables[i].name = builtin_table_name(i);
  }
  return std::move(*whole);
}

}  // namespace shoal

// This file has how a `Run` of `auto` comes by its choice: from its checkpoint, from rank 0, or from the rules.

#include <algorithm>

#include "api/auto_rules.h"
#include "api/auto_trials.h"
#include "api/run.h"
#include "options/table.h"
#include "train/builtin_parts.h"

namespace shoal {
namespace {

/// Returns the figure that `AutoFacts::rare_train_rows` describes, for the rows of all hosts.
double count_rare_rows(const RowStore& rows, const std::vector<Label>& labels, const PassContext& passes) {
  std::vector<LabelStatistics> own = label_statistics(Rows(rows.shape()), labels);
  scan(rows, passes, [&](Rows& piece, std::size_t /*first*/) {
    return [&own, more = label_statistics(piece, labels)] {
      for (std::size_t i = 0; i < own.size(); ++i) own[i].add(more[i]);
    };
  });
  const std::vector<LabelStatistics> all = sum_over_hosts(own, passes.hosts);
  double most = 0;
  for (std::size_t i = 0; i < labels.size(); ++i) {
    const Moments& moments = all[i].moments;
    const bool is_binary = labels[i].task == Task::kBinary;
    most = std::max(most, is_binary ? std::min(moments.sum, moments.count - moments.sum) : moments.count);
  }
  return most;
}

AutoFacts facts_of(const SplitData& split, const TrainOptions& options, std::set<std::string> given,
                   const PassContext& passes) {
  const TrainingData& data = split.data;
  const std::vector<Field> fields = data.schema.fields();
  TrainOptions usual;
  scale_learning_rates(usual, fields.size(), true);
  return {.numbers = data.schema.scalars().size(),
          .fields = fields.size(),
          .single_ids = data.schema.shape().key_width,
          .train_rows = data.train_rows,
          .valid_rows = data.valid_rows,
          .rare_train_rows = count_rare_rows(split.train.rows, data.schema.labels, passes),
          .rare_valid_rows = count_rare_rows(data.valid, data.schema.labels, passes),
          .batch_size = static_cast<std::uint64_t>(options.loop.batch_size),
          .is_progressive = options.loop.progressive,
          .ranks = options.loop.top.has_value(),
          .has_binary_label = std::ranges::any_of(data.schema.labels, has_logit, &Label::task),
          .usual_table_rate = *usual.sparse_optimizer.lr,
          .usual_wide_rate = *usual.wide_optimizer.lr,
          .given = std::move(given)};
}

/// Returns the model's name, and those of `flags` that neither the user nor a warm start has settled.
FlagValues unset_flags(FlagValues flags, const std::set<std::string>& given, bool is_warm) {
  for (const Option& option : option_table()) {
    if (given.contains(option.flag) || (is_warm && option.warm_start != Option::WarmStartRule::kIgnored))
      flags.erase(option.flag);
  }
  // A run whose length is given does not stop early.
  if (given.contains("--epochs") || given.contains("--max-steps")) flags.erase("--patience");
  flags["--model"] = kAutoBaseModel;
  return flags;
}

}  // namespace

void Run::recall_choice(bool resumes) {
  const bool may_be_of_auto = setup_.is_builtin && options_.model.name == kAutoBaseModel;
  // The settings of `auto` rely on the average, so a warm start from a model without one trains as any other does.
  if (resumes || !may_be_of_auto || (warm_ && options_.average == 0)) awaits_choice_ = false;
  if (std::optional<AutoChoice> choice = restart_state_->fingerprint.auto_choice(); choice && may_be_of_auto) {
    choice->flags = format_flags(unset_flags(parse_flags(choice->flags), given_flags_, false));
    take_choice(*choice);
  }
}

void Run::forget_choice() {
  if (is_first() || !setup_.is_builtin) return;
  if (!options_before_choice_) options_before_choice_ = options_with_unset_rates();
  replace_options(*options_before_choice_);
  report_.auto_choice.reset();
}

void Run::follow_first_host(const std::optional<AutoChoice>& choice) {
  const Json own = {{"awaits", awaits_choice_}, {"choice", choice ? to_json(*choice) : Json()}};
  const Json first = Json::parse(membership_->hosts().broadcast(own.dump()));
  if (!first.at("choice").is_null() && !report_.auto_choice) take_choice(auto_choice_from_json(first["choice"]));
  awaits_choice_ = first.at("awaits") == true && !report_.auto_choice;
}

void Run::choose(const SplitData& split, const TrainingSources& sources, const PassContext& passes) {
  std::vector<FlagValues> candidates = auto_candidates(facts_of(split, options_, given_flags_, passes));
  if (warm_) {
    // The model and the record of its run show which candidate once won.
    const bool had_own_rate = RunFolder::auto_flags_of(options_.warm_start).find("--sparse-lr") != std::string::npos;
    const auto won = std::ranges::find_if(candidates, [&](const FlagValues& flags) {
      return flags.contains("--statistics") != options_.model.statistics.empty() &&
             flags.contains("--sparse-lr") == had_own_rate;
    });
    candidates = {won != candidates.end() ? *won : candidates.front()};
  }
  for (FlagValues& flags : candidates) flags = unset_flags(flags, given_flags_, warm_.has_value());
  // The user's flags may have made some of them the same.
  std::set<FlagValues> seen;
  std::erase_if(candidates, [&](const FlagValues& flags) { return !seen.insert(flags).second; });
  follow_first_host(choose_by_trials(candidates, split, sources, options_with_unset_rates(), passes));
}

TrainOptions Run::options_with_unset_rates() const {
  TrainOptions options = options_;
  if (has_default_rates_) options.sparse_optimizer.lr.reset();
  return options;
}

void Run::replace_options(TrainOptions options) {
  options_ = std::move(options);
  has_default_rates_ = has_default_rates(options_);
  resolve_optimizers(options_);
  membership_->place_workers();
}

void Run::take_choice(const AutoChoice& choice) {
  TrainOptions chosen = options_with_unset_rates();
  apply_flags(parse_flags(choice.flags), chosen);
  replace_options(std::move(chosen));
  report_.auto_choice = choice;
  if (!std::exchange(awaits_choice_, false) || !is_first()) return;
  restart_state_->fingerprint.record_auto_choice(choice, has_default_rates_);
  check_settings(false);
}

}  // namespace shoal

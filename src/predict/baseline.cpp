#include "predict/baseline.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <string>

#include "base/messages.h"
#include "base/text.h"
#include "metrics/metrics.h"
#include "shoal/error.h"

namespace shoal {
namespace {

std::size_t bytes_for_baseline(const PredictOptions& options) {
  return MetricsAccumulator::make_budget(options.memory_limit.has_value())->bytes;
}

std::string describe_heads(const Heads& heads) {
  std::vector<std::string> labels;
  for (const Head& head : heads) {
    const bool has_classes = head.task == Task::kMulticlass;
    labels.push_back(fmt::format("{} ({}{})", in_quotes(head.label), task_name(head.task),
                                 has_classes ? ": " + listed(head.classes) : ""));
  }
  return fmt::to_string(fmt::join(labels, ", "));
}

/// A module with a loss of its own does not say whether it classifies, so it suits either kind.
bool predict_the_same(const Head& one, const Head& other) {
  if (one.label != other.label || one.width != other.width) return false;
  if (one.task == Task::kMulticlass) return one.classes == other.classes;
  const Scale scale = scale_of(one.task);
  return scale == scale_of(other.task) || scale == Scale::kOther || scale_of(other.task) == Scale::kOther;
}

[[noreturn]] void throw_other_rows() {
  throw InputError(
      format_message("{--compare}: the two models do not read the same rows and labels from this data. Remove any bad "
                     "rows that only one of them skips."));
}

}  // namespace

Baseline::Baseline(const Predictor& model, const Source& source, const PredictOptions& options, std::size_t threads,
                   const Context& context)
    : heads_(model.heads), scores_(bytes_for_baseline(options)), labels_(bytes_for_baseline(options)) {
  if (source.rereading == Rereading::kImpossible) {
    throw InputError(format_message(
        "{}: {--compare} reads the data twice, which a pipe does not allow. Save it to a file first.", source.name()));
  }
  try {
    score_source(model, source, {.with_label = true, .threads = threads}, context, [&](const ScoredBlock& block) {
      scores_.append(block.scores);
      labels_.append(block.rows.labels);
    });
  } catch (const InputError& error) {
    throw InputError(format_message("with the model of {--compare}: {}", error.message()));
  }
}

Heads Baseline::heads_like(const Heads& compared) const {
  if (!std::ranges::equal(heads_, compared, predict_the_same)) {
    throw InputError(format_message("{--compare} needs a model of the same labels, but that predicts {}, and this {}.",
                                    describe_heads(heads_), describe_heads(compared)));
  }
  Heads heads = heads_;
  for (std::size_t i = 0; i < heads.size(); ++i) {
    heads[i].weight = compared[i].weight;
    heads[i].scale = compared[i].scale;
  }
  return heads;
}

std::vector<float> Baseline::scores_for(const Rows& rows, std::size_t first) const {
  const std::size_t end = first + rows.size();
  const auto is_same = [](float one, float other) { return one == other || (std::isnan(one) && std::isnan(other)); };
  if (end * heads_.size() > labels_.size() ||
      !std::ranges::equal(labels_.read({first * heads_.size(), end * heads_.size()}), rows.labels, is_same))
    throw_other_rows();
  return scores_.read({first * count_outputs(heads_), end * count_outputs(heads_)});
}

void Baseline::require_rows(std::size_t rows) const {
  if (rows * heads_.size() != labels_.size()) throw_other_rows();
}

}  // namespace shoal

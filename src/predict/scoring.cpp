#include "predict/scoring.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/checks.h"
#include "base/messages.h"
#include "base/report.h"
#include "data/cells.h"
#include "data/column_keys.h"
#include "device/predictor.h"
#include "model/precision.h"
#include "model/scorer.h"
#include "options/table.h"
#include "prepare/joiner.h"
#include "shoal/error.h"

namespace shoal {
namespace {

/// Finds the sparse columns in which training saw none of the ids, as when they are now spelled another way.
class UnseenColumns {
 public:
  explicit UnseenColumns(const Predictor& model) : builtin_(model.builtin) {
    if (builtin_ == nullptr) return;
    for (const Field& field : model.schema.fields()) {
      const Column& column = model.schema.columns[field.column];
      // Columns from folder names and dates are left out, because new data is expected to have new values there.
      if (column.origin == Column::Origin::kFile && column.role != Role::kTime)
        checks_.push_back({field, ColumnKeys(field.table).missing()});
    }
  }

  /// Looks up a block's ids. A column is cleared by its first known id, so this costs little.
  void check(const Rows& block) {
    const auto is_cleared = [&](ColumnCheck& column_check) {
      for (std::size_t row = 0; row < block.size(); ++row) {
        const std::uint64_t key = column_check.field.keys_in(block, row)[0];
        if (key == column_check.missing_key) continue;
        if (builtin_->has_row(key)) return true;
        ++column_check.unseen;
      }
      return false;
    };
    for (ColumnCheck& column_check : checks_) column_check.cleared = column_check.cleared || is_cleared(column_check);
  }

  void report(std::string_view origin, const Context& context) const {
    constexpr std::uint64_t kEnoughToTell = 100;
    for (const ColumnCheck& column_check : checks_) {
      if (column_check.cleared || column_check.unseen < kEnoughToTell) continue;
      warn(context,
           fmt::format("{}: the model knows none of the ids in column {}. Are they written as they were in training?",
                       origin, in_quotes(column_check.field.name)));
    }
  }

 private:
  /// A sparse column that is being checked, with the number of its ids that the model does not know.
  struct ColumnCheck {
    Field field;
    std::uint64_t missing_key;
    std::uint64_t unseen = 0;
    bool cleared = false;
  };

  const FrozenModel* builtin_;
  std::vector<ColumnCheck> checks_;
};

/// Preprocesses and scores blocks of rows on one reading thread, and passes them on in order.
class BlockScorer final : public BlockConsumer {
 public:
  using Use = std::function<void(const ScoredBlock&)>;

  BlockScorer(const Predictor& model, bool keeps_raw_rows, UnseenColumns& unseen, const Use& use)
      : preprocessor_(model.preprocessor),
        score_(model.make_scorer()),
        outputs_(count_outputs(model.heads)),
        keeps_raw_rows_(keeps_raw_rows),
        unseen_(unseen),
        use_(use) {}

  void process(Rows& block) override {
    if (keeps_raw_rows_) {
      copy_.reshape(block.shape(), 0);
      copy_.append(block);
    }
    Rows& rows = keeps_raw_rows_ ? copy_ : block;
    preprocessor_.apply(rows);
    scores_.resize(rows.size() * outputs_);
    if (rows.size() > 0) score_(rows, scores_.data());
    for (std::size_t row = 0; row < rows.size(); ++row) {
      if (std::ranges::all_of(rows.labels_of(row), [](float label) { return std::isnan(label); }))
        std::fill_n(&scores_[row * outputs_], outputs_, NAN);
    }
  }

  void deliver(const Rows& block) override {
    unseen_.check(keeps_raw_rows_ ? copy_ : block);
    use_({block, scores_});
  }

 private:
  const Preprocessor& preprocessor_;
  Predictor::Scorer score_;
  std::size_t outputs_;
  bool keeps_raw_rows_;
  UnseenColumns& unseen_;
  const Use& use_;
  Rows copy_;
  Buffer<float> scores_;
};

}  // namespace

Predictor Predictor::of(const FrozenModel& model, const PredictOptions& options, const Context& context) {
  require_choice("--device", options.device, choices_of("--device"));
  const Precision wanted = prediction_precision_named(name_of(options.precision));
  const bool is_on_gpu = options.device == "cuda";
  if (is_on_gpu && model.captured)
    throw InputError(format_message("a captured module predicts only on the CPU. Leave out {--device}."));
  if (is_on_gpu && wanted != Precision::kFp32 && wanted != Precision::kAuto) {
    throw InputError(format_message("a GPU predicts only in fp32. Leave out {--precision}, or leave out {--device}."));
  }
  const Precision precision = resolve_auto_precision(precision_or_fp32(wanted, "prediction", context), false);
  if (precision == wanted && wanted != Precision::kFp32 && !model.network->plan().has_product_in(wanted)) {
    warn(context,
         format_message("{--precision} {} applies to no layer of this model. It needs a hidden layer of at least "
                        "16 units{}.",
                        name_of(wanted), wanted == Precision::kInt8 ? " after another with a ReLU" : ""));
  }
  Scorer on_gpu = is_on_gpu ? device::make_predictor(model) : nullptr;
  const auto make_scorer = [&model, precision, on_gpu = std::move(on_gpu)]() -> Scorer {
    if (on_gpu) return Scorer(on_gpu);
    return [own = std::make_shared<shoal::Scorer>(model, precision)](const Rows& rows, float* scores) {
      own->score(rows, scores);
    };
  };
  return {model.schema, model.preprocessor, model.heads, make_scorer, &model};
}

std::uint64_t score_source(const Predictor& model, const Source& source, const ScoringPlan& plan,
                           const Context& context, const std::function<void(const ScoredBlock&)>& use) {
  UnseenColumns unseen(model);
  const ConsumerFactory consumers = [&] {
    return std::make_unique<BlockScorer>(model, plan.wants_raw_rows, unseen, use);
  };
  const Joiner joiner(model.schema, model.preprocessor.joins.get());
  const std::size_t extra_floats = count_outputs(model.heads) - 1 + model.preprocessor.added_width();
  const std::uint64_t rows = joiner.read(source,
                                         {.schema = joiner.keyed_schema(),
                                          .with_label = plan.with_label,
                                          .threads = plan.threads,
                                          .part = plan.part,
                                          .parts = plan.parts,
                                          .with_weight = plan.with_weight,
                                          .keeps_bad_rows = !plan.with_label,
                                          .group = plan.group,
                                          .texts = plan.texts,
                                          .extra_bytes = extra_floats * sizeof(float)},
                                         consumers, context);
  unseen.report(source.name(), context);
  return rows;
}

std::vector<float> predict_source(const Predictor& model, const Source& source, const ScoringPlan& plan,
                                  const Context& context, std::vector<std::string>* texts) {
  std::vector<float> predictions;
  score_source(model, source, plan, context, [&](const ScoredBlock& block) {
    predictions.insert(predictions.end(), block.scores.begin(), block.scores.end());
    to_predictions(model.heads, std::span(predictions).last(block.scores.size()));
    if (texts != nullptr) texts->insert(texts->end(), block.rows.texts.begin(), block.rows.texts.end());
  });
  return predictions;
}

void check_kept_columns(const std::vector<std::string>& keep, const Heads& heads) {
  const std::vector<std::string> outputs = output_names(heads);
  for (const std::string& name : keep) {
    if (std::ranges::count(outputs, name) > 0 || std::ranges::count(heads, name, &Head::column) > 0) {
      throw InputError(format_message("{--keep} cannot name {}, which is {} new column's name.", in_quotes(name),
                                      outputs.size() == 1 ? "the" : "a"));
    }
    if (std::ranges::count(keep, name) > 1)
      throw InputError(format_message("{--keep} names {} twice.", in_quotes(name)));
  }
}

}  // namespace shoal

#include "train/row_predictor.h"

#include <fmt/format.h>

#include <algorithm>

#include "data/diagnostics.h"
#include "data/encoder.h"
#include "data/names.h"
#include "model/scorer.h"

namespace shoal {
namespace {

/// Warns of the cells of one row that were not read as they stood.
void warn_of_row(const BlockDiagnostics& block, const Schema& schema, const std::string& origin,
                 const Context& context) {
  const auto is_positive = [](std::uint64_t count) { return count > 0; };
  if (std::ranges::none_of(block.overflows, is_positive) && std::ranges::none_of(block.lost_ids, is_positive)) return;
  ReadDiagnostics diagnostics(schema);
  diagnostics.collect(block, [&](std::size_t /*row*/) { return origin; });
  diagnostics.finish(origin, context);
}

}  // namespace

/// The encoder, scorer and buffers that one call of `predict` works with. They are pooled for later calls.
struct RowPredictor::Scratch {
  explicit Scratch(const RowPredictor& owner)
      : sources(owner.plan_, owner.header_),
        encoder(owner.plan_, false),
        row(owner.plan_.shape()),
        scorer(*owner.model_) {}

  ColumnSources sources;
  Encoder encoder;
  Rows row;
  Scorer scorer;
};

RowPredictor::RowPredictor(std::shared_ptr<const FrozenModel> model)
    : model_(std::move(model)), plan_{.schema = model_->schema, .with_label = false}, header_{.origin = "the row"} {
  for (const Column& column : model_->schema.columns) {
    const bool is_other = column.role == Role::kLabel || column.role == Role::kWeight || column.role == Role::kIgnored;
    if (is_other || column.origin == Column::Origin::kStep) continue;
    const std::string name = feature_of(column.name);
    if (!header_.names.empty() && header_.names.back() == name) continue;
    header_.names.push_back(name);
    roles_.push_back(name == column.name ? std::optional(column.role) : std::nullopt);
  }
}

RowPredictor::~RowPredictor() = default;

std::vector<float> RowPredictor::predict(std::span<const std::string_view> cells, const Context& context) const {
  if (cells.size() != columns().size()) {
    throw InputError(fmt::format("the row has {}, but the model takes {}: {}.", counted(cells.size(), "cell"),
                                 columns().size(), listed(columns())));
  }
  std::unique_ptr<Scratch> scratch;
  if (const std::scoped_lock lock(mutex_); !free_.empty()) {
    scratch = std::move(free_.back());
    free_.pop_back();
  }
  if (!scratch) scratch = std::make_unique<Scratch>(*this);
  scratch->row.reshape(scratch->row.shape(), 1);
  scratch->encoder.begin();
  scratch->encoder.encode(scratch->sources, cells, scratch->row, 0);
  scratch->encoder.end(scratch->row);
  warn_of_row(scratch->encoder.diagnostics(), model_->schema, header_.origin, context);
  model_->preprocessor.apply(scratch->row);
  std::vector<float> predictions(count_outputs(model_->heads));
  scratch->scorer.score(scratch->row, predictions.data());
  to_predictions(model_->heads, predictions);
  const std::scoped_lock lock(mutex_);
  free_.push_back(std::move(scratch));
  return predictions;
}

}  // namespace shoal

#include "train/row_predictor.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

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
        shape(owner.plan_.shape()),
        scorer(*owner.model_) {}

  ColumnSources sources;
  Encoder encoder;
  RowShape shape;
  std::vector<std::string_view> cells;
  Rows row;
  Scorer scorer;
};

RowPredictor::RowPredictor(std::shared_ptr<const FrozenModel> model)
    : model_(std::move(model)),
      joiner_(model_->schema, model_->preprocessor.joins.get()),
      plan_{.schema = joiner_.keyed_schema(), .with_label = false},
      header_{.origin = "the row"} {
  std::set<std::string> seen;
  for (const Column& column : plan_.schema.columns) {
    if (!is_feature(column.role) || column.origin == Column::Origin::kStep || column.is_joined()) continue;
    const std::string name = feature_of(column.name);
    if (!seen.insert(name).second) continue;
    columns_.push_back(name);
    roles_.push_back(name == column.name ? std::optional(column.role) : std::nullopt);
    if (column.origin == Column::Origin::kOptionalKey) optional_columns_.push_back(name);
  }
  header_.names = columns_;
  for (const History& history : model_->schema.histories) header_.names.push_back(history.name);
}

RowPredictor::~RowPredictor() = default;

void RowPredictor::predict(std::span<const std::string_view> cells, std::span<float> predictions,
                           const Context& context) const {
  if (cells.size() != columns_.size() && cells.size() != header_.names.size()) {
    throw InputError(fmt::format("the row has {}, but the model takes {}: {}.", counted(cells.size(), "cell"),
                                 columns().size(), listed(columns())));
  }
  predict(cells, 1, predictions, header_.origin, context);
}

void RowPredictor::predict_rows(std::span<const std::string_view> cells, std::span<float> predictions,
                                const Context& context) const {
  predict(cells, cells.size() / columns_.size(), predictions, "the candidates", context);
}

void RowPredictor::predict(std::span<const std::string_view> cells, std::size_t rows, std::span<float> predictions,
                           const std::string& origin, const Context& context) const {
  std::unique_ptr<Scratch> scratch;
  if (const std::scoped_lock lock(mutex_); !free_.empty()) {
    scratch = std::move(free_.back());
    free_.pop_back();
  }
  if (!scratch) scratch = std::make_unique<Scratch>(*this);
  scratch->row.reshape(scratch->shape, rows);
  scratch->encoder.begin();
  for (std::size_t row = 0, width = cells.size() / rows; row < rows; ++row) {
    std::span<const std::string_view> own = cells.subspan(row * width, width);
    if (width < header_.names.size()) {
      scratch->cells.assign(own.begin(), own.end());
      scratch->cells.resize(header_.names.size());
      own = scratch->cells;
    }
    scratch->encoder.encode(scratch->sources, own, scratch->row, row);
  }
  scratch->encoder.end(scratch->row);
  warn_of_row(scratch->encoder.diagnostics(), plan_.schema, origin, context);
  Joiner::Misses misses;
  joiner_.apply(scratch->row, misses);
  joiner_.warn_of(misses, rows, origin, context);
  model_->preprocessor.apply(scratch->row);
  scratch->scorer.score(scratch->row, predictions.data());
  to_predictions(model_->heads, predictions);
  const std::scoped_lock lock(mutex_);
  free_.push_back(std::move(scratch));
}

}  // namespace shoal

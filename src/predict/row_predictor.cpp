#include "predict/row_predictor.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/messages.h"
#include "data/diagnostics.h"
#include "data/encoder.h"
#include "model/scorer.h"

namespace shoal {
namespace {

/// Warns of the cells that were not read as they stood.
void warn_of_cells(const BlockDiagnostics& block, const Schema& schema, std::string_view origin,
                   const Context& context) {
  const auto is_positive = [](std::uint64_t count) { return count > 0; };
  if (std::ranges::none_of(block.overflows, is_positive) && std::ranges::none_of(block.lost_ids, is_positive)) return;
  ReadDiagnostics diagnostics(schema);
  diagnostics.collect(block, [&](std::size_t /*row*/) { return std::string(origin); });
  diagnostics.finish(origin, context);
}

}  // namespace

void RowRequest::clear() {
  shared.clear();
  cells.clear();
  ends.clear();
  unknown_names.clear();
}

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
  Rows rows;
  Scorer scorer;
};

RowPredictor::RowPredictor(std::shared_ptr<const FrozenModel> model)
    : model_(std::move(model)),
      joiner_(model_->schema, model_->preprocessor.joins.get()),
      plan_{.schema = joiner_.keyed_schema(), .with_label = false},
      header_{.origin = "the row"} {
  std::set<std::string> seen;
  const auto add_columns = [&](const auto& is_wanted) {
    for (const Column& column : plan_.schema.columns) {
      if (is_feature(column.role) && is_wanted(column) && seen.insert(feature_of(column.name)).second)
        add_column(column);
    }
  };
  add_columns([](const Column& column) { return column.origin != Column::Origin::kStep && !column.is_joined(); });
  columns_ = header_.names;
  for (const History& history : model_->schema.histories)
    add_columns([&](const Column& column) { return column.name == history.name; });
  add_columns([](const Column& column) { return column.is_joined(); });
  index_.emplace(header_.names);
}

RowPredictor::~RowPredictor() = default;

void RowPredictor::add_column(const Column& column) {
  const std::string& name = header_.names.emplace_back(feature_of(column.name));
  roles_.push_back(name == column.name ? std::optional(column.role) : std::nullopt);
  absences_.push_back(if_absent(column, plan_.schema));
  if (column.origin == Column::Origin::kOptionalKey) optional_columns_.push_back(name);
}

void RowPredictor::add_cell(RowRequest& request, bool is_shared, std::string_view name, std::string_view text,
                            bool is_list) const {
  std::vector<RowRequest::Entry>& cells = is_shared ? request.shared : request.cells;
  // Most rows name their columns as the row before did, and the first row often has the model's order.
  const std::size_t width = is_shared || request.ends.empty() ? 0 : request.ends[0];
  std::optional<std::size_t> column = width > 0       ? cells[cells.size() - width].column
                                      : cells.empty() ? 0
                                                      : cells.back().column + 1;
  if (*column >= names().size() || names()[*column] != name) column = index_->find(std::string(name));
  if (!column) {
    constexpr std::size_t kMostUnknownNames = 64;
    if (request.unknown_names.size() < kMostUnknownNames) request.unknown_names.push_back(name);
    return;
  }
  if (is_list && (roles_[*column] == Role::kSparse || roles_[*column] == Role::kTime)) {
    throw InputError(fmt::format("{}: column {} holds a list, but was trained with one value in a row.", request.origin,
                                 in_quotes(name)));
  }
  cells.push_back({*column, text});
}

std::unique_ptr<RowPredictor::Scratch> RowPredictor::take_scratch() const {
  if (const std::scoped_lock lock(mutex_); !free_.empty()) {
    std::unique_ptr<Scratch> scratch = std::move(free_.back());
    free_.pop_back();
    return scratch;
  }
  return std::make_unique<Scratch>(*this);
}

void RowPredictor::give_back(std::unique_ptr<Scratch> scratch) const {
  const std::scoped_lock lock(mutex_);
  free_.push_back(std::move(scratch));
}

void RowPredictor::predict(std::span<const std::string_view> cells, std::span<float> predictions,
                           const Context& context) const {
  if (cells.size() != columns_.size() && cells.size() != columns_.size() + model_->schema.histories.size()) {
    throw InputError(fmt::format("the row has {}, but the model takes {}: {}.", counted(cells.size(), "cell"),
                                 columns().size(), listed(columns())));
  }
  std::unique_ptr<Scratch> scratch = take_scratch();
  scratch->cells.assign(cells.begin(), cells.end());
  scratch->cells.resize(names().size());
  scratch->rows.reshape(scratch->shape, 1);
  scratch->encoder.begin();
  scratch->encoder.encode(scratch->sources, scratch->cells, scratch->rows, 0);
  Joiner::Misses misses;
  score(*scratch, false, misses, predictions);
  warn_of_cells(scratch->encoder.diagnostics(), plan_.schema, header_.origin, context);
  joiner_.warn_of(misses, 1, header_.origin, context);
  give_back(std::move(scratch));
}

void RowPredictor::predict(const RowRequest& request, std::span<float> predictions, const Context& context) const {
  // Fewer rows would not repay finding out what they share.
  constexpr std::size_t kLeastSharingRows = 8;
  if (request.rows() == 0) return;
  const std::vector<bool> is_own = check_columns(request, context);
  std::unique_ptr<Scratch> scratch = take_scratch();
  const auto own = request.rows() > 1 ? scratch->sources.features_from(is_own) : ColumnSources::Subset();
  Joiner::Misses misses;
  scratch->encoder.begin();
  for (std::size_t first = 0; first < request.rows(); first += Tile::kMostRows) {
    const Range rows{first, std::min(first + Tile::kMostRows, request.rows())};
    encode(request, rows, own, *scratch);
    score(*scratch, !request.shared.empty() && rows.size() >= kLeastSharingRows, misses,
          predictions.subspan(first * outputs(), rows.size() * outputs()));
  }
  warn_of_cells(scratch->encoder.diagnostics(), plan_.schema, request.origin, context);
  joiner_.warn_of(misses, request.rows(), std::string(request.origin), context);
  give_back(std::move(scratch));
}

std::vector<bool> RowPredictor::check_columns(const RowRequest& request, const Context& context) const {
  // Each column has here the last row that had it, counted from 1.
  constexpr std::size_t kAllRows = SIZE_MAX;
  std::vector<std::size_t> last_rows(names().size());
  const auto note = [&](std::span<const RowRequest::Entry> cells, std::size_t row) {
    for (const auto [column, text] : cells) {
      const std::size_t before = std::exchange(last_rows[column], row);
      if (before < row) continue;
      throw InputError(fmt::format("{}: column {} is {}.", request.origin, in_quotes(names()[column]),
                                   row == kAllRows ? "shared twice"
                                   : before == row ? fmt::format("in row {} twice", row)
                                                   : fmt::format("shared, and also in row {}", row)));
    }
  };
  note(request.shared, kAllRows);
  for (std::size_t row = 0; row < request.rows(); ++row) note(request.row(row), row + 1);

  std::vector<bool> is_own(names().size());
  std::vector<std::string> lacking;
  std::vector<std::string> absent;
  for (std::size_t column = 0; column < names().size(); ++column) {
    is_own[column] = last_rows[column] != 0 && last_rows[column] != kAllRows;
    if (last_rows[column] != 0 || absences_[column] == IfAbsent::kMissing) continue;
    // An object that is null has no fields, and all of them are missing.
    const auto is_its_object = [&](std::string_view name) {
      return names()[column].starts_with(std::string(name) + ".");
    };
    if (std::ranges::none_of(request.unknown_names, is_its_object))
      (is_required(column) ? lacking : absent).push_back(names()[column]);
  }
  if (!lacking.empty()) {
    std::vector<std::string> misspelled;
    for (const auto& name : request.unknown_names) {
      if (!suggestion(name, lacking).empty()) misspelled.emplace_back(name);
    }
    const std::string hint = misspelled.empty() ? "" : fmt::format(" Check the spelling of {}.", listed(misspelled));
    throw InputError(fmt::format("{}: lacks the column{} {}.{} A value that is missing must be given as such.",
                                 request.origin, lacking.size() == 1 ? "" : "s", listed(lacking), hint));
  }
  if (!absent.empty()) {
    FileNotices notices;
    notices.note_absent(std::string(request.origin), absent);
    notices.finish(context);
  }
  return is_own;
}

void RowPredictor::encode(const RowRequest& request, Range rows, const ColumnSources::Subset& own,
                          Scratch& scratch) const {
  std::vector<std::string_view>& cells = scratch.cells;
  cells.assign(names().size(), {});
  scratch.rows.reshape(scratch.shape, rows.size());
  for (std::size_t row = 0; row < rows.size(); ++row) {
    const std::span<const RowRequest::Entry> shared =
        std::span(request.shared).first(row == 0 ? request.shared.size() : 0);
    const std::array given = {shared, request.row(rows.begin + row)};
    for (const auto entries : given) {
      for (const auto [column, text] : entries) cells[column] = text;
    }
    try {
      row == 0 ? scratch.encoder.encode(scratch.sources, cells, scratch.rows, row)
               : scratch.encoder.encode_like_first(scratch.sources, own, cells, scratch.rows, row);
    } catch (const CellError& error) {
      throw InputError(format_message("{}, row {}: {}", request.origin, rows.begin + row + 1, error.message()));
    }
    for (const auto entries : given) {
      for (const auto [column, text] : entries) cells[column] = {};
    }
  }
}

void RowPredictor::score(Scratch& scratch, bool has_shared_inputs, Joiner::Misses& misses,
                         std::span<float> predictions) const {
  scratch.encoder.end(scratch.rows);
  joiner_.apply(scratch.rows, misses);
  model_->preprocessor.apply(scratch.rows);
  scratch.scorer.score(scratch.rows, {0, scratch.rows.size()}, predictions.data(), has_shared_inputs);
  to_predictions(model_->heads, predictions);
}

}  // namespace shoal

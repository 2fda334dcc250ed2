#include "recommend/tower_vectors.h"

#include <cmath>

#include "base/messages.h"
#include "base/parallel.h"
#include "base/text.h"
#include "model/scorer.h"
#include "model/vectors.h"
#include "recommend/item_set.h"
#include "recommend/user_batches.h"

namespace shoal {
namespace {

constexpr std::size_t kPieceRows = 2048;

/// Returns the ids of the users that the model was trained or validated on.
CellSource known_users(const FrozenModel& model) {
  const Field id = model.schema.id_of(Side::kUser);
  const auto is_own = [](const Column& each) {
    return each.side == Side::kUser && !each.is_id && each.origin == Column::Origin::kFile;
  };
  if (const auto own = std::ranges::find_if(model.schema.columns, is_own); own != model.schema.columns.end())
    throw InputError(fmt::format("a user's vector depends on column {}, so give the export data that has the users.",
                                 in_quotes(own->name)));
  std::vector<std::string> ids;
  for_each_known_id(model, id, *known_ids(model, nullptr, 1, {}), [&](std::string_view text, std::uint64_t /*key*/) {
    if (!text.empty()) ids.emplace_back(text);
  });
  return {"the model's ids", {id.name}, std::move(ids)};
}

}  // namespace

void compute_vectors(const FrozenModel& model, const Tower& tower, const Rows& rows, std::size_t threads,
                     const VectorSink& use) {
  const std::size_t parts = std::min(threads, divide_up(rows.size(), kPieceRows));
  parallel_for(parts, parts, [&](std::size_t part) {
    const Range mine = share({0, rows.size()}, part, parts, kPieceRows);
    Scorer scorer(model, Precision::kFp32, &tower);
    Rows piece;
    Buffer<float> vectors;
    for (std::size_t first = mine.begin; first < mine.end; first += kPieceRows) {
      piece.reshape(model.schema.shape(), std::min(kPieceRows, mine.end - first));
      for (std::size_t row = 0; row < piece.size(); ++row) piece.copy_row(row, rows, first + row);
      model.preprocessor.apply(piece);
      vectors.resize(piece.size() * tower.dim());
      scorer.score(piece, vectors.data());
      use(first, {vectors.data(), piece.size(), tower.dim(), tower.dim()});
    }
  });
}

std::optional<Side> side_with_id(const FrozenModel& model, const std::string& column) {
  for (const Side side : kSides) {
    if (model.catalog && equal_ignoring_case(model.schema.id_of(side).name, column)) return side;
  }
  return std::nullopt;
}

void for_each_tower_vector(const FrozenModel& model, Side side, const Source* source, std::size_t threads,
                           const Context& context,
                           const std::function<void(std::string_view, std::span<const float>)>& use) {
  const Tower tower(model, side);
  const auto pass_on = [&](const Rows& rows, const auto& id_of) {
    compute_vectors(model, tower, rows, 1, [&](std::size_t first, kernels::ConstMatrix vectors) {
      for (std::size_t row = 0; row < vectors.rows; ++row) use(id_of(first + row), {vectors.row(row), vectors.columns});
    });
  };
  const SideReader reader{model.schema, model.preprocessor.joins.get(), side, threads, context};
  if (side == Side::kUser) {
    const std::optional<CellSource> known = source == nullptr ? std::optional(known_users(model)) : std::nullopt;
    read_users(known ? *known : *source, reader, kPieceRows, {},
               [&](const Rows& users) { pass_on(users, [&](std::size_t row) { return users.texts[row]; }); });
    return;
  }
  const std::shared_ptr<const ItemCatalog> catalog = current_catalog(model, context);
  if (source == nullptr) return pass_on(catalog->rows, [&](std::size_t row) { return catalog->ids.text(row); });
  const ItemSet items = ItemSet::read(*source, reader, catalog.get());
  pass_on(items.rows, [&](std::size_t row) { return items.ids.text(row); });
}

UnknownRows::UnknownRows(const FrozenModel& model, Side side) : model_(model) {
  for (const Field& field : model.schema.fields()) {
    const Column& column = model.schema.columns[field.column];
    if (column.side != side || column.origin == Column::Origin::kStep) continue;
    if (!column.is_id) others_.push_back(field);
    if (column.is_id && column.is_input) id_ = field;
  }
  dense_ = model.schema.dense_places(side);
}

bool UnknownRows::contains(const Rows& rows, std::size_t row) const {
  if (id_ && model_.has_row(id_->keys_in(rows, row)[0])) return false;
  const auto lacks_ids = [&](const Field& field) {
    return field.keys_in(rows, row)[0] == ColumnKeys(field.table).missing();
  };
  const auto lacks_number = [&](std::size_t place) { return std::isnan(rows.dense[row * rows.dense_width + place]); };
  return std::ranges::all_of(others_, lacks_ids) && std::ranges::all_of(dense_, lacks_number);
}

}  // namespace shoal

#include "recommend/tower_vectors.h"

#include "base/hash.h"
#include "base/messages.h"
#include "base/parallel.h"
#include "base/text.h"
#include "model/scorer.h"
#include "model/vectors.h"
#include "prepare/queries.h"
#include "recommend/item_set.h"

namespace shoal {
namespace {

constexpr std::size_t kPieceRows = 2048;

/// Returns the ids of the users that the model was trained or validated on.
ColumnSource known_users(const FrozenModel& model) {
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
  return {id.name, std::move(ids)};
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
    const std::optional<ColumnSource> known = source == nullptr ? std::optional(known_users(model)) : std::nullopt;
    read_queries(known ? *known : *source, reader, kPieceRows,
                 [&](const Rows& users) { pass_on(users, [&](std::size_t row) { return users.texts[row]; }); });
    return;
  }
  const std::shared_ptr<const ItemCatalog> catalog = current_catalog(model, context);
  if (source == nullptr) return pass_on(catalog->rows, [&](std::size_t row) { return catalog->ids.text(row); });
  const ItemSet items = ItemSet::read(*source, reader, catalog.get());
  pass_on(items.rows, [&](std::size_t row) { return items.ids.text(row); });
}

void read_queries(const Source& source, const SideReader& reader, std::size_t rows,
                  const std::function<void(const Rows&)>& use,
                  const std::function<void(const Rows&, std::span<const std::uint64_t>)>& on_block) {
  RowShape shape = reader.schema.shape();
  shape.text_width = 1 + reader.cells.size();
  Rows batch(shape);
  std::vector<std::uint64_t> queries;
  const auto flush = [&] {
    batch.groups.append(queries);
    use(batch);
    batch.reshape(shape, 0);
    batch.groups.resize(0);
    queries.clear();
  };
  KeyIndex known;
  reader.read(source, [&](const Rows& block) {
    std::vector<std::uint64_t> keys = query_keys(reader.schema, block);
    for (std::size_t row = 0; row < block.size(); ++row) {
      for (std::size_t i = 1; i < shape.text_width; ++i)
        keys[row] = hash_bytes(block.texts[row * shape.text_width + i], keys[row]);
      if (const std::size_t before = known.size(); known.insert(keys[row]) < before) continue;
      batch.append(block, row);
      queries.push_back(keys[row]);
      if (batch.size() == rows) flush();
    }
    if (on_block) on_block(block, keys);
  });
  if (batch.size() > 0) flush();
}

}  // namespace shoal

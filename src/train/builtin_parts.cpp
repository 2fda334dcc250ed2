#include "train/builtin_parts.h"

#include <cmath>
#include <cstring>

#include "base/checks.h"
#include "base/messages.h"
#include "data/cells.h"
#include "data/column_keys.h"
#include "model/column_widths.h"
#include "model/model_options.h"
#include "model/vectors.h"
#include "train/report_json.h"

namespace shoal {
namespace {

bool is_frozen(const TrainOptions& options, std::string_view name) {
  return std::ranges::count(options.freeze, name) > 0;
}

bool has_vectors(const TrainOptions& options, std::string_view column) {
  return std::ranges::count(options.tables.vectors, column, &VectorOptions::column) > 0;
}

Optimizer unless_frozen(const TrainOptions& options, std::string_view part, const Optimizer& optimizer, double l2) {
  return is_frozen(options, part) && !has_vectors(options, part) ? Optimizer::frozen() : optimizer.with_penalty(l2);
}

Optimizer wide_optimizer(const TrainOptions& options, const Optimizer& otherwise) {
  const bool has_own = !options.wide_optimizer.name.empty();
  return unless_frozen(options, "wide", has_own ? Optimizer(options.wide_optimizer, Optimizer::Part::kWide) : otherwise,
                       options.model.l2_wide);
}

OptimizerStack stack_of(std::vector<OptimizerStack::Part> parts, const TrainOptions& options,
                        std::uint64_t epoch_steps) {
  OptimizerStack stack(std::move(parts));
  if (options.average > 0) stack.average.emplace(options.average * static_cast<double>(epoch_steps));
  stack.rare_decay = static_cast<float>(options.rare_decay / static_cast<double>(epoch_steps));
  return stack;
}

/// Calls `use(index, key, canonical_text)` for each id of `vectors`.
template <typename Use>
void for_each_id(const Schema& schema, const VectorOptions& vectors, const Use& use) {
  const ColumnKeys keys(field_with_ids(schema, vectors.column, "--vectors").table);
  const MissingValues missing(schema.na);
  for (std::size_t i = 0; i < vectors.ids.size(); ++i) {
    const std::string_view id = missing.id_of(vectors.ids[i]);
    use(i, keys.of(id), id);
  }
}

/// Appends a whole table row, with its optimizer state, for each id that is imported into `table`.
void import_rows(const FrozenModel& start, const TrainOptions& options, std::size_t table, const TableSpec& spec,
                 const RowFormat& format, PageBuffer& rows) {
  const FrozenTable& earlier = start.tables[table];
  KeyIndex seen;
  for (const VectorOptions& vectors : options.tables.vectors) {
    if (table_of(start, field_with_ids(start.schema, vectors.column, "--vectors")) != table) continue;
    const Message origin = format_message("{--vectors} for {}", in_quotes(vectors.column));
    // An FNN also takes vectors without its last values, which are an FM's linear weights.
    const std::size_t whole = start.network->graph().embedding_width(table);
    const std::size_t dim =
        vectors.values.size() == vectors.ids.size() * whole ? whole : table_widths(start.options, start.schema)[table];
    if (vectors.values.size() != vectors.ids.size() * dim) {
      throw InputError(format_message("{}: the model's embeddings have {}, but these have {}. Set {}.", origin,
                                      counted(dim, "value"),
                                      vectors.values.size() / std::max<std::size_t>(vectors.ids.size(), 1),
                                      Message::option(start.options.column_dims.empty() ? "--dim" : "--column-dim")));
    }
    for_each_id(start.schema, vectors, [&](std::size_t i, std::uint64_t key, std::string_view id) {
      const std::span<const float> vector = std::span(vectors.values).subspan(i * dim, dim);
      if (seen.insert(key) < rows.keys.size())
        throw InputError(format_message("{}: the id {} has two.", origin, in_quotes(id)));
      if (!std::ranges::all_of(vector, [](float value) { return std::isfinite(value); }))
        throw InputError(
            format_message("{}: that of the id {} has a value that is missing or not finite.", origin, in_quotes(id)));
      float* row = rows.append(key, format.values());
      GrowingTable::initial_weights(spec.options, key, row);
      if (const void* known = earlier.find_one(key)) earlier.shape().read(known, spec.options.width, row);
      std::ranges::copy(vector, row);
      std::ranges::copy(format.initial_rest(), row + spec.options.width);
      const Usage frozen{.count = Usage::kFrozen};
      if (is_frozen(options, vectors.column)) std::memcpy(row + format.values() - 2, &frozen, sizeof frozen);
    });
  }
}

/// Makes `saved`, which is one table of `start`, give whole rows with optimizer state, and then the imported ones.
void add_vectors(const std::shared_ptr<const FrozenModel>& start, const TrainOptions& options, std::size_t table,
                 const TableSpec& spec, SavedTable& saved) {
  const RowFormat format(spec.options.width, spec.options.policy, spec.optimizers);
  const auto imported = std::make_shared<PageBuffer>();
  import_rows(*start, options, table, spec, format, *imported);
  if (imported->keys.empty()) return;

  saved.vectors = format.vectors();
  saved.extra = format.extra();
  saved.read = [start, table, format, imported](ReadMode /*reading*/, const PageSink& use) {
    const std::size_t width = format.shape().width;
    PageBuffer whole;
    start->tables[table].read([&](const Page& page) {
      whole.resize(0, 0);
      for (std::size_t i = 0; i < page.keys.size(); ++i) {
        float* row = whole.append(page.keys[i], format.values());
        std::ranges::copy(format.initial_rest(), std::copy_n(&page.weights[i * width], width, row));
      }
      use(whole.view());
    });
    use(imported->view());
  };
}

}  // namespace

void check_parts(const TrainOptions& options) {
  require_model_takes(options);
  if (options.tables.cap && is_frozen(options, "embedding"))
    throw InputError(
        format_message("with {--table-cap}, frozen embeddings would be evicted and lost. Use {--freeze} with a column "
                       "of {--vectors}."));
  std::vector<std::string> parts = {"wide", "embedding", "deep"};
  for (const VectorOptions& vectors : options.tables.vectors) parts.push_back(vectors.column);
  for (const std::string& name : options.freeze) {
    require_choice(format_message("{--freeze} (a part of the model, or a column of {--vectors})"), name, parts);
    if (!has_vectors(options, name)) require_part_to_freeze(options.model.name, name);
  }
}

bool has_default_rates(const TrainOptions& options) {
  return options.sparse_optimizer.name == "adagrad" && !options.sparse_optimizer.lr &&
         options.wide_optimizer.name.empty();
}

void scale_learning_rates(TrainOptions& options, std::size_t fields, bool are_default) {
  const ModelParts parts = parts_of(options.model);
  // A step moves the logit once for each field, and more often still through the pairs of a factorization machine.
  const double count = std::max(static_cast<double>(fields), 3.0);
  if (are_default) options.sparse_optimizer.lr = 0.3 / std::sqrt(count);
  if (parts.wide) options.wide_optimizer = options.sparse_optimizer;
  if (are_default && parts.pairs) *options.sparse_optimizer.lr *= std::cbrt(3 / count);
}

OptimizerStack layer_optimizers(const Network& network, const TrainOptions& options, std::uint64_t epoch_steps) {
  using Kind = Parameter::Kind;
  const Optimizer usual(options.optimizer, Optimizer::Part::kDense);
  const auto optimizer_for = [&](Kind kind) {
    if (kind == Kind::kOutputBias) return usual.with_penalty(0);
    if (kind == Kind::kWide) return wide_optimizer(options, usual);
    if (kind == Kind::kWideSlopes) return unless_frozen(options, "wide", usual, 0);
    const Optimizer statistics({.name = "sgd", .lr = op::BatchNorm::kMomentum}, Optimizer::Part::kDense);
    return unless_frozen(options, "deep", kind == Kind::kRunningStatistic ? statistics : usual,
                         kind == Kind::kDeep ? options.model.l2_deep : 0);
  };
  std::vector<OptimizerStack::Part> parts;
  for (const Parameter& each : network.layout().parameters())
    parts.push_back({each.offset, optimizer_for(each.kind), each.kind == Kind::kRunningStatistic});
  if (parts.empty()) parts.push_back({0, usual});
  return stack_of(std::move(parts), options, epoch_steps);
}

std::vector<TableSpec> table_specs(const Network& network, const TrainOptions& options, std::uint64_t epoch_steps) {
  // A tower's vectors are normalized, so their first length only decides how far the first steps turn them.
  const float initial_bound = options.model.name == kRetrievalModel ? 0.1F : 0.01F;
  const Graph& graph = network.graph();
  const Optimizer usual(options.sparse_optimizer, Optimizer::Part::kSparse);
  TablePolicy policy(options.tables, graph.inputs().tables.size());
  policy.has_frozen_rows = std::ranges::any_of(options.freeze, [&](auto& name) { return has_vectors(options, name); });
  policy.keeps_usage |= policy.has_frozen_rows || options.average > 0 || options.rare_decay > 0;

  std::vector<TableSpec> specs;
  for (std::size_t table = 0; table < graph.inputs().tables.size(); ++table) {
    const std::size_t dim = graph.embedding_width(table);
    std::vector<OptimizerStack::Part> parts;
    if (dim > 0) parts.push_back({0, unless_frozen(options, "embedding", usual, options.model.l2_embedding)});
    if (graph.wide_width() > 0) parts.push_back({dim, wide_optimizer(options, usual)});
    specs.push_back({builtin_table_name(table),
                     {.width = graph.table_width(table),
                      .seed = options.loop.seed,
                      .initial_bound = initial_bound,
                      .policy = policy},
                     stack_of(std::move(parts), options, epoch_steps)});
  }
  return specs;
}

Snapshot with_vectors(const std::shared_ptr<const FrozenModel>& start, const TrainOptions& options) {
  const std::vector<TableSpec> specs = table_specs(*start->network, options);
  Snapshot snapshot = Snapshot::of(start);
  for (std::size_t table = 0; table < specs.size(); ++table)
    add_vectors(start, options, table, specs[table], snapshot.tables[table]);
  return snapshot;
}

void add_imported_ids(const Schema& schema, const TrainOptions& options, Dictionary& ids) {
  for (const VectorOptions& vectors : options.tables.vectors)
    for_each_id(schema, vectors, [&](std::size_t /*i*/, std::uint64_t key, std::string_view id) { ids.add(key, id); });
}

}  // namespace shoal

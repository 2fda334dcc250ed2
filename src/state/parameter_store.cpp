#include "state/parameter_store.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "shoal/error.h"
#include "state/reshard.h"

namespace shoal {
namespace {

/// Returns the tensor or table that was saved under `name`, and throws unless there is one that `fits`.
template <typename Saved, typename Fits>
const Saved& find_saved(const std::vector<Saved>& all, const std::string& name, const Fits& fits) {
  const auto found = std::find_if(all.begin(), all.end(), [&](const Saved& each) { return each.name == name; });
  if (found == all.end() || !fits(*found))
    throw InputError(
        fmt::format("the saved state has no {} of this model's shape, for this optimizer.", in_quotes(name)));
  return *found;
}

}  // namespace

void ParameterStore::add_layers(LayersSpec spec, bool are_spread) {
  layers_.emplace(std::move(spec));
  layers_are_spread_ = are_spread;
}

std::span<float> ParameterStore::allocate_layers(Range range) {
  const std::span<float> values = arena_->make_array<float>(range.size() * layer_vectors());
  std::copy_n(layers_->initial.data() + range.begin, range.size(), values.begin());
  DenseSlice(layers_->optimizers, values, range.begin).reset_state();
  slices_.emplace_back(range, values);
  return values;
}

std::size_t ParameterStore::add_table(TableSpec spec, std::vector<std::size_t> shard_hosts) {
  const std::size_t number = tables_.size();
  TableSpec waiting{spec.name + ".waiting",
                    {.shards = spec.options.shards, .policy = spec.options.policy.for_pending()},
                    Optimizer::frozen()};
  tables_.push_back(std::make_shared<TableShards>(TableShards{arena_, std::move(spec), shard_hosts}));
  if (tables_.back()->spec.options.policy.admit_after > 1) {
    tables_.push_back(std::make_shared<TableShards>(TableShards{arena_, std::move(waiting), std::move(shard_hosts)}));
    tables_.back()->counts_pending = true;
  }
  return number;
}

GrowingTable& ParameterStore::allocate_shard(std::size_t table, std::size_t part,
                                             std::atomic<std::uint64_t>& evictions) {
  const auto hold = [&](TableShards& held) {
    return &held.parts.try_emplace(part, *arena_, held.spec.options, held.spec.optimizers).first->second;
  };
  GrowingTable& rows = *hold(*tables_[table]);
  if (rows.policy().admit_after > 1) rows.pending = hold(*tables_[table + 1]);
  if (hosts_.self() == 0 || !tables_[table]->shard_hosts.empty()) rows.evictions = &evictions;
  return rows;
}

bool ParameterStore::has_remote_rows() const {
  return std::any_of(tables_.begin(), tables_.end(), [](const auto& table) {
    return std::any_of(table->shard_hosts.begin(), table->shard_hosts.end(),
                       [](std::size_t host) { return host != 0; });
  });
}

bool ParameterStore::has_large_undo_log() const {
  constexpr std::uint64_t kSmallBytes = 64U << 20U;
  constexpr std::uint64_t kTablesPerLog = 10;
  std::uint64_t logged = 0;
  std::uint64_t all = 0;
  for (const auto& table : tables_) {
    for (const auto& [part, rows] : table->parts) {
      const auto [own_logged, own_all] = rows.logged_and_all_bytes();
      logged += own_logged;
      all += own_all;
    }
  }
  return logged > std::max(kSmallBytes, all / kTablesPerLog);
}

void ParameterStore::TableShards::put(const Page& page, std::size_t row_size) {
  constexpr std::size_t kAhead = 16;
  const Sharding sharding{shard_hosts.size(), format.shape().mask};
  AdmissionPolicy admission;
  for (auto& [part, rows] : parts) {
    for (std::size_t i = 0; i < page.keys.size(); ++i) {
      if (i + kAhead < page.keys.size()) rows.prefetch_slot(page.keys[i + kAhead]);
      if (shard_hosts.empty() || sharding.of(page.keys[i]) == part)
        admission.put(rows, page.keys[i], page.weights.subspan(i * row_size, row_size));
    }
  }
  if (!shard_hosts.empty()) arena->drop_resident_pages();
}

void ParameterStore::TableShards::read(ReadMode read_mode, const PageSink& use) {
  for (auto& [part, rows] : parts) {
    rows.read_snapshot(read_mode, [&](const Page& page) {
      if (!shard_hosts.empty()) arena->drop_resident_pages();
      use(page);
    });
  }
}

void ParameterStore::initialize() {
  for (const auto& table : tables_) {
    if (const FrozenTable* initial = table->spec.initial)
      initial->read([&](const Page& page) { table->put(page, initial->width()); });
  }
}

void ParameterStore::restore(const Snapshot& snapshot, ReadMode read_mode) {
  if (layers_) restore_layers(snapshot.layers);
  for (const auto& table : tables_) {
    TableSpec& spec = table->spec;
    // A warm start has no counts of ids that wait for admission.
    if (table->counts_pending && std::ranges::count(snapshot.tables, spec.name, &SavedTable::name) == 0) continue;
    const SavedTable& saved = find_saved(snapshot.tables, spec.name, [&](const SavedTable& each) {
      return each.width == spec.options.width &&
             (each.row_size() == each.width || each.row_size() == table->format.optimizer_values() ||
              each.row_size() == table->format.values());
    });
    spec.options.seed = saved.seed.value_or(spec.options.seed);
    for (auto& [part, rows] : table->parts) rows.reseed(spec.options.seed);
    reshard(
        saved, read_mode, table->shard_hosts, hosts_, [&](const Page& page) { table->put(page, saved.row_size()); },
        table->format.shape().mask);
  }
}

void ParameterStore::restore_layers(const std::vector<SavedTensor>& saved) {
  for (const Parameter& parameter : layers_->tensors) {
    const SavedTensor& tensor = find_saved(saved, parameter.name, [&](const SavedTensor& each) {
      return std::ranges::equal(std::span(each.shape).subspan(1), parameter.shape) &&
             (each.shape[0] == 1 || each.shape[0] == 1 + layers_->optimizers.state_count() ||
              each.shape[0] == layer_vectors());
    });
    for (const auto& [range, values] : slices_) {
      const std::size_t first = std::max(range.begin, parameter.offset);
      const std::size_t end = std::min(range.end, parameter.offset + parameter.size);
      for (std::size_t vector = 0; vector < tensor.shape[0] && first < end; ++vector) {
        std::copy_n(tensor.values.data() + vector * parameter.size + first - parameter.offset, end - first,
                    values.data() + vector * range.size() + first - range.begin);
      }
    }
  }
}

std::vector<SavedTensor> ParameterStore::assemble_layers(std::span<Reader> messages) const {
  const std::size_t size = layers_->initial.size();
  std::vector<float> all(size * layer_vectors());
  for (Reader& message : messages) {
    while (!message.rest().empty()) {
      const auto range = message.get<Range>();
      if (range.begin > range.end || range.end > size) throw MalformedMessage("it has weights that the model lacks");
      const float* values = message.array<float>(range.size() * layer_vectors()).data();
      for (std::size_t vector = 0; vector < layer_vectors(); ++vector)
        std::copy_n(values + vector * range.size(), range.size(), all.data() + vector * size + range.begin);
    }
  }
  std::vector<SavedTensor> tensors;
  for (const Parameter& parameter : layers_->tensors) {
    SavedTensor& tensor = tensors.emplace_back(SavedTensor{parameter.name, parameter.shape});
    tensor.shape.insert(tensor.shape.begin(), layer_vectors());
    for (std::size_t vector = 0; vector < layer_vectors(); ++vector) {
      const float* first = all.data() + vector * size + parameter.offset;
      tensor.values.insert(tensor.values.end(), first, first + parameter.size);
    }
  }
  return tensors;
}

void ParameterStore::take_snapshot(std::uint64_t steps, std::vector<std::string> worker_states,
                                   const std::function<void(Snapshot)>& commit) {
  // The state of the first host's workers may be large, and need not be sent.
  const bool is_first = hosts_.self() == 0;
  Snapshot snapshot{.steps = steps, .has_average = layers_ && layers_->optimizers.average};
  if (is_first) snapshot.worker_states.swap(worker_states);
  Writer own;
  own.put(worker_states.size());
  for (const std::string& learner : worker_states) own.put_array(learner);
  if (is_first || layers_are_spread_) {
    for (const auto& [range, values] : slices_) own.put(range).put_array(values);
  }

  const std::vector<std::string> messages = hosts_.gather(own.bytes());
  if (is_first) {
    std::vector<Reader> readers(messages.begin(), messages.end());
    for (Reader& reader : readers) {
      for (auto count = reader.get<std::size_t>(); count > 0; --count)
        snapshot.worker_states.emplace_back(reader.text());
    }
    if (layers_) snapshot.layers = assemble_layers(readers);
  }

  std::vector<TableShards*> own_tables;
  for (const auto& table : tables_) {
    const TableSpec& spec = table->spec;
    snapshot.tables.push_back({spec.name, spec.options.width, table->format.vectors(), spec.options.seed, nullptr,
                               table->format.extra(), spec.options.policy.most_rows > 0});
    if (!is_first && table->shard_hosts.empty()) continue;
    snapshot.tables.back().read = [table](ReadMode read_mode, const PageSink& use) { table->read(read_mode, use); };
    own_tables.push_back(table.get());
  }
  for (TableShards* table : own_tables) {
    for (auto& [part, rows] : table->parts) rows.take_snapshot();
  }
  commit(std::move(snapshot));
  // No worker may reach a server whose host has yet to take the snapshot of its rows.
  if (has_remote_rows()) hosts_.all_gather("");
}

}  // namespace shoal

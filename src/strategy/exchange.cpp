#include "strategy/exchange.h"

#include "base/cpu.h"
#include "base/messages.h"
#include "base/stopwatch.h"
#include "optim/dense_slice.h"
#include "shoal/error.h"
#include "strategy/remote_layers.h"
#include "strategy/remote_table.h"

namespace shoal {

Exchange::Exchange(std::shared_ptr<const ReplicaGroup> group, const StrategyPlan& plan, NetworkAccess access,
                   const ClipOptions& clip)
    : group_(std::move(group)),
      plan_(plan),
      access_(std::move(access)),
      clip_(clip),
      parameter_store_({group_, &group_->arena()}, group_->hosts()),
      gather_(*group_, &group_->meter().sparse_bytes) {
  if (plan.servers > 0) servers_.emplace(ServerSet::Kind::kParameterServers, *group_, plan, access_);
  if (plan.sparse == Strategy::kSharded) shards_.emplace(ServerSet::Kind::kShards, *group_, plan, access_);
}

void Exchange::add_layers(LayersSpec spec, std::size_t threads) {
  threads_ = threads;
  layers_size_ = spec.initial.size();
  spec.optimizers.clip = clip_;
  const OptimizerStack optimizers = spec.optimizers;
  std::vector<std::size_t> starts(spec.tensors.size());
  std::ranges::transform(spec.tensors, starts.begin(), &Parameter::offset);
  parameter_store_.add_layers(std::move(spec), plan_.dense != Strategy::kAllReduce);
  if (plan_.dense == Strategy::kAllReduce) {
    host_copy_.layers = parameter_store_.allocate_layers({0, layers_size_});
    host_copy_.optimizers =
        &shared_layers_.emplace(*group_, host_copy_.layers, optimizers, threads, starts).optimizers();
    return;
  }
  if (clip_.norm && plan_.servers > 1) {
    throw InputError(format_message(
        "{--clip-norm} needs the gradients of all layers in one place, but they are on several servers. Use "
        "{--clip-value}, one server, or allreduce for the layers."));
  }
  layers_store_ = servers_->add([&](std::size_t server) {
    const Range range = layers_on(server, plan_.servers, layers_size_);
    return StoreSpec{plan_.consistency_of(plan_.dense),
                     DenseSlice(optimizers, parameter_store_.allocate_layers(range), range.begin)};
  });
}

std::size_t Exchange::add_table(TableSpec spec) {
  spec.optimizers.clip = clip_;
  TableLocation& location = tables_.emplace_back();
  location.shape = RowFormat(spec.options.width, spec.options.policy, spec.optimizers).shape();
  location.is_capped = spec.options.policy.most_rows > 0;
  std::atomic<std::uint64_t>& evictions = group_->meter().evictions;
  const auto allocate = [&](std::size_t table, std::size_t part) {
    return host_copy_.tables.emplace_back(&parameter_store_.allocate_shard(table, part, evictions));
  };
  if (plan_.sparse == Strategy::kAllReduce) {
    spec.options.shards = std::max(spec.options.shards, group_->replicas());
    const std::size_t held = parameter_store_.add_table(std::move(spec), {});
    location.shared = std::make_unique<SharedTable>(*group_, *allocate(held, 0));
  } else {
    const std::size_t held = parameter_store_.add_table(std::move(spec), table_servers().shard_hosts());
    location.store = table_servers().add([&](std::size_t server) {
      return StoreSpec{plan_.consistency_of(plan_.sparse), {}, allocate(held, server)};
    });
  }
  return tables_.size() - 1;
}

void Exchange::start_at(std::uint64_t steps_taken) {
  first_step_ = steps_taken;
  if (servers_) servers_->start_at(steps_taken);
  if (shards_) shards_->start_at(steps_taken);
  for (const TableLocation& location : tables_) {
    if (location.shared) location.shared->start_at(steps_taken);
  }
}

std::vector<float> Exchange::averaged_layers() {
  if (layers_store_) return read_averaged_layers(servers_->supervisors_client(), *layers_store_);
  return shared_layers_->average();
}

const LiveTable& Exchange::table(std::size_t number) {
  TableLocation& location = tables_[number];
  if (location.shared) return *location.shared;
  if (!location.served) location.served.emplace(table_servers().supervisors_client(), location.store, location.shape);
  return *location.served;
}

std::uint64_t Exchange::table_rows() {
  std::uint64_t rows = 0;
  for (std::size_t number = 0; number < tables_.size(); ++number) rows += table(number).rows();
  return rows;
}

Exchange::Replica::Replica(Exchange& exchange, std::size_t replica)
    : exchange_(exchange), replica_(replica), steps_taken_(exchange.first_step_) {
  const StrategyPlan& plan = exchange.plan_;
  Meter& meter = exchange.group().meter();
  if (exchange.servers_) servers_ = exchange.servers_->client_for_replica(replica);
  if (exchange.shards_) shards_ = exchange.shards_->client_for_replica(replica);

  // Rows that are read a step early miss about two updates of each worker.
  const bool looks_ahead = !plan.is_fully_async() || plan.max_staleness >= 2 * exchange.group().hosts().workers();
  for (const TableLocation& location : exchange.tables_) {
    if (location.shared) {
      tables_.push_back(location.shared->make_accessor(replica));
    } else {
      const RemoteStore::Setup setup{shards_ ? *shards_ : *servers_,
                                     location.store,
                                     plan.consistency_of(plan.sparse),
                                     plan.max_staleness,
                                     meter,
                                     meter.sparse_bytes};
      // A synchronous server could not say which of the rows that were read early it has evicted since.
      const bool may_read_early = looks_ahead && !(location.is_capped && setup.consistency == Consistency::kSync);
      tables_.push_back(std::make_unique<RemoteTable>(setup, location.shape, may_read_early));
    }
    accessors_.push_back(tables_.back().get());
  }

  if (exchange.shared_layers_) layers_ = exchange.shared_layers_->make_accessor(replica);
  if (const std::optional<std::uint32_t> store = exchange.layers_store_) {
    const RemoteStore::Setup setup{*servers_,          *store, plan.consistency_of(plan.dense),
                                   plan.max_staleness, meter,  meter.dense_bytes};
    layers_ = std::make_unique<RemoteLayers>(setup, exchange.layers_size_, exchange.threads_);
  }
  if (layers_) accessors_.push_back(layers_.get());
}

std::vector<const EmbeddingTable*> Exchange::Replica::averaged_tables() const {
  std::vector<const EmbeddingTable*> all;
  all.reserve(tables_.size());
  for (const auto& accessor : tables_) all.push_back(&accessor->average());
  return all;
}

bool Exchange::Replica::end_step(const ReplicaStep& step) {
  const FlushDenormals flush;
  const PhaseScope exchanging(Phase::kExchange);
  const ReplicaGroup& group = exchange_.group();
  for (Accessor* accessor : accessors_) accessor->post(step);
  if (exchange_.plan_.is_fully_async()) {
    group.heartbeat(replica_);
    bool accepted = true;
    for (Accessor* accessor : accessors_) accepted &= accessor->accepted();
    if (!accepted) ++group.meter().repeats;
    return accepted;
  }

  steps_taken_ = step.steps_taken + 1;
  group.barrier(replica_);
  const bool shares_tables = exchange_.plan_.sparse == Strategy::kAllReduce && !tables_.empty();
  if (!shares_tables && !exchange_.shared_layers_) return true;
  std::vector<Reader> remote_gradients;
  if (shares_tables && group.mesh() != nullptr) {
    outgoing_.clear();
    for (Accessor* accessor : accessors_) accessor->write_remote_gradients(outgoing_);
    for (const std::string_view message : exchange_.gather_(replica_, outgoing_.bytes()))
      remote_gradients.emplace_back(message);
  }
  Stopwatch::enter(Phase::kUpdate);
  for (Accessor* accessor : accessors_) accessor->update(step, remote_gradients);
  group.barrier(replica_);
  return true;
}

void Exchange::Replica::flush() {
  const PhaseScope exchanging(Phase::kExchange);
  // Fully asynchronous workers have had all their own gradients accepted, but must wait for each other.
  if (exchange_.plan_.is_fully_async()) exchange_.gather_(replica_, {});
  for (Accessor* accessor : accessors_) accessor->catch_up(steps_taken_);
}

}  // namespace shoal

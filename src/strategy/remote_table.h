#pragma once

#include "strategy/remote_store.h"
#include "strategy/remote_table_reader.h"

namespace shoal {

/// Gives one worker the rows of an embedding table that is sharded over servers. Each distinct id of a step is pulled
/// and pushed once. The next step's rows are pulled while this one computes. In synchronous training, those that this
/// step changes are then read again.
class RemoteTable final : public TableAccessor {
 public:
  RemoteTable(const RemoteStore::Setup& setup, const TableShape& shape, bool looks_ahead);

  const Lookup& pull(std::span<const std::uint64_t> keys, const ReplicaStep& step) override;
  void look_ahead(std::span<const std::uint64_t> keys, const ReplicaStep& step) override;
  std::span<float> fresh_gradients(const Lookup& lookup) override;
  Sharding shards() const override { return rows_.servers(); }
  const LiveTable& table() const override { return rows_; }

  void post(const ReplicaStep& step) override;
  bool accepted() override { return store_.accepted(); }
  void catch_up(std::uint64_t steps) override;
  void skip_to(std::uint64_t steps_taken) override;

 private:
  RemoteStore::Tickets request(Operation operation, const Lookup& lookup, std::uint64_t least_clock);

  RemoteStore store_;
  RemoteTableReader rows_;
  Meter& meter_;
  std::size_t width_;
  bool looks_ahead_;

  Lookup now_;
  Lookup next_;
  RemoteStore::Tickets asked_;  ///< The pending pull of `next_`.
  RemoteStore::Tickets refreshed_;
  const Lookup* gradient_lookup_ = nullptr;
  Buffer<float> gradients_;
};

}  // namespace shoal

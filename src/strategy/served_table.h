#pragma once

#include "strategy/served_part.h"
#include "strategy/served_rows.h"

namespace shoal {

/// One worker's access to a table whose keys are spread over servers. Each distinct id of a turn is pulled and pushed
/// once. The next turn's rows are pulled while this one computes. At the synchronous pace, those of them that this step
/// changes are then read again.
class ServedTable final : public TableAccessor {
 public:
  ServedTable(const ServedPart::Setup& setup, const TableShape& shape, bool looks_ahead);

  const Lookup& pull(std::span<const std::uint64_t> keys, const ReplicaStep& step) override;
  void look_ahead(std::span<const std::uint64_t> keys, const ReplicaStep& step) override;
  std::span<float> fresh_gradients(const Lookup& lookup) override;
  Sharding shards() const override { return rows_.servers(); }
  const LiveTable& table() const override { return rows_; }

  void post(const ReplicaStep& step) override;
  bool accepted() override { return part_.accepted(); }
  void catch_up(std::uint64_t steps) override;

 private:
  ServedPart::Tickets request(Operation operation, const Lookup& lookup, std::uint64_t least_clock);

  ServedPart part_;
  ServedRows rows_;
  Meter& meter_;
  std::size_t width_;
  bool looks_ahead_;

  Lookup now_;
  Lookup next_;
  ServedPart::Tickets asked_;  ///< For `next_`.
  ServedPart::Tickets refreshed_;
  const Lookup* graded_ = nullptr;
  Buffer<float> gradients_;
};

}  // namespace shoal

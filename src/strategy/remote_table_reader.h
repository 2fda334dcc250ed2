#pragma once

#include "embedding/table_file.h"
#include "server/client.h"
#include "strategy/accessors.h"

namespace shoal {

/// Reads and copies an embedding table that is sharded over servers, between steps.
class RemoteTableReader final : public LiveTable {
 public:
  /// `stored` is the shape on the servers.
  RemoteTableReader(Client& client, std::uint32_t store, const TableShape& stored)
      : client_(client), store_(store), stored_(stored), width_(stored.width) {}

  TableShape shape() const override { return {width_}; }
  Sharding servers() const { return {client_.servers(), stored_.mask}; }
  std::size_t group() const override { return SIZE_MAX; }
  void find(std::span<const std::uint64_t> keys, const void** rows) const override;
  std::uint64_t rows() const override;
  FrozenTable snapshot() const override;

  /// Makes later reads wait until the servers have applied this many steps.
  void await_clock(std::uint64_t steps) { least_clock_ = steps; }

  /// No process holds the whole table meanwhile. A server that sees the folder writes its own file.
  FrozenTable spool(const fs::path& folder) const override;

 private:
  std::size_t rows_on(std::size_t server) const;
  /// Returns a server's next rows, which last until the client's next reply.
  Page next_page(std::size_t server, std::size_t& cursor) const;

  Client& client_;
  std::uint32_t store_;
  TableShape stored_;
  std::size_t width_;
  std::uint64_t least_clock_ = 0;
  mutable Lookup lookup_;
  mutable std::vector<const float*> found_;
};

}  // namespace shoal

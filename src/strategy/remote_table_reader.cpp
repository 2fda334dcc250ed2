#include "strategy/remote_table_reader.h"

#include <fmt/format.h>

namespace shoal {

void RemoteTableReader::find(std::span<const std::uint64_t> keys, const void** rows) const {
  lookup_.set_keys(keys, servers());
  std::vector<Client::Ticket> tickets(client_.servers());
  for (std::size_t server = 0; server < tickets.size(); ++server) {
    client_.begin(Operation::kFind, store_, least_clock_).put_array(lookup_.keys_of(server));
    tickets[server] = client_.send(server);
  }
  float* weights = lookup_.make_room(width_);
  found_.assign(lookup_.keys().size(), nullptr);
  for (std::size_t server = 0; server < tickets.size(); ++server) {
    Client::Answer answer = client_.await(server, tickets[server]);
    read_found_rows(answer.items, lookup_.slots_of(server), width_, [&](std::size_t slot, const float* row) {
      std::copy_n(row, width_, weights + slot * width_);
      found_[slot] = weights + slot * width_;
    });
  }
  for (const std::uint32_t slot : lookup_.slots()) *rows++ = found_[slot];
}

std::size_t RemoteTableReader::rows_on(std::size_t server) const {
  client_.begin(Operation::kPage, store_, least_clock_).put(SIZE_MAX);
  return client_.await(server, client_.send(server)).items.get<std::size_t>();
}

std::uint64_t RemoteTableReader::rows() const {
  std::uint64_t total = 0;
  for (std::size_t server = 0; server < client_.servers(); ++server) total += rows_on(server);
  return total;
}

Page RemoteTableReader::next_page(std::size_t server, std::size_t& cursor) const {
  client_.begin(Operation::kPage, store_, least_clock_).put(cursor);
  Reader items = client_.await(server, client_.send(server)).items;
  items.get<std::size_t>();
  const std::size_t before = std::exchange(cursor, items.get<std::size_t>());
  if (cursor == before) throw Error("a table changed while it was copied.");
  const std::span<const std::uint64_t> keys = items.array<std::uint64_t>();
  return {keys, items.array<float>(keys.size() * width_)};
}

FrozenTable RemoteTableReader::snapshot() const {
  std::vector<FrozenTable::Part> parts;
  for (std::size_t server = 0; server < client_.servers(); ++server) {
    std::size_t cursor = 0;
    parts.push_back(FrozenTable::collect(rows_on(server), stored_, [&] { return next_page(server, cursor); }));
  }
  return {stored_, std::move(parts)};
}

FrozenTable RemoteTableReader::spool(const fs::path& folder) const {
  const auto path_of = [&](std::size_t server) { return folder / fmt::format("{}-{}", store_, server); };
  std::vector<Client::Ticket> tickets(client_.servers());
  for (std::size_t server = 0; server < tickets.size(); ++server) {
    client_.begin(Operation::kWrite, store_).put_array(path_of(server).native());
    tickets[server] = client_.send(server);
  }
  std::vector<FrozenTable::Part> parts;
  for (std::size_t server = 0; server < tickets.size(); ++server) {
    Reader written = client_.await(server, tickets[server]).items;
    const bool by_owner = !written.rest().empty();
    const std::size_t rows = by_owner ? written.get<std::size_t>() : rows_on(server);
    std::size_t cursor = 0;
    const FrozenTable::Stored stored =
        by_owner ? FrozenTable::Stored{path_of(server), written.get<std::uint64_t>(), written.vector<std::uint64_t>()}
                 : write_part(path_of(server), rows, stored_, [&] { return next_page(server, cursor); });
    parts.push_back(map_spooled(stored, rows, stored_));
  }
  return {stored_, std::move(parts)};
}

}  // namespace shoal

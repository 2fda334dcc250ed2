#include "state/reshard.h"

#include <algorithm>

#include "base/buffer.h"

namespace shoal {
namespace {

std::vector<std::string> partition_page(const Page& page, std::size_t row_size,
                                        std::span<const std::size_t> shard_hosts, std::uint32_t mask,
                                        std::size_t hosts) {
  std::vector<Buffer<std::uint64_t>> keys(hosts);
  std::vector<Buffer<float>> values(hosts);
  for (std::size_t i = 0; i < page.keys.size(); ++i) {
    const std::size_t host = shard_hosts[Sharding{shard_hosts.size(), mask}.of(page.keys[i])];
    keys[host].append(page.keys.subspan(i, 1));
    values[host].append(page.weights.subspan(i * row_size, row_size));
  }
  std::vector<std::string> messages(hosts);
  for (std::size_t host = 0; host < hosts; ++host)
    messages[host] = Writer().put_array(keys[host]).put_array(values[host]).take();
  return messages;
}

}  // namespace

void reshard(const SavedTable& table, ReadMode read_mode, std::span<const std::size_t> shard_hosts, const Hosts& hosts,
             const PageSink& use, std::uint32_t mask) {
  if (hosts.count() == 1) return table.read(read_mode, use);

  const std::size_t row_size = table.row_size();
  const auto exchange = [&](const std::vector<std::string_view>& outgoing) {
    return hosts.exchange_round(outgoing, [&](Reader items) {
      const std::span<const std::uint64_t> keys = items.array<std::uint64_t>();
      use({keys, items.array<float>(keys.size() * row_size)});
    });
  };
  if (table.read) {
    table.read(read_mode, [&](const Page& page) {
      if (shard_hosts.empty()) {
        exchange(std::vector(hosts.count(), Writer().put_array(page.keys).put_array(page.weights).bytes()));
      } else {
        const std::vector<std::string> messages = partition_page(page, row_size, shard_hosts, mask, hosts.count());
        exchange({messages.begin(), messages.end()});
      }
    });
  }
  while (exchange(std::vector<std::string_view>(hosts.count()))) {
  }
}

}  // namespace shoal

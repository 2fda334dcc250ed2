#pragma once

#include "base/hosts.h"
#include "base/sorter.h"

namespace shoal {

/// Moves each value to the host that `host_of` gives it, in rounds of a bounded size. All hosts call it together.
template <typename T, typename HostOf>
void repartition(Sorter<T>& values, const Hosts& hosts, const HostOf& host_of) {
  if (hosts.count() == 1) return;
  constexpr std::size_t kRoundBytes = 1U << 20U;
  std::vector<std::vector<T>> outgoing(hosts.count());
  const auto exchange = [&](bool has_values) {
    std::vector<std::string> messages(hosts.count());
    for (std::size_t host = 0; has_values && host < hosts.count(); ++host)
      messages[host] = Writer().put_array(std::exchange(outgoing[host], {})).take();
    return hosts.exchange_round({messages.begin(), messages.end()}, [&](Reader items) {
      for (const T& value : items.array<T>()) values.add(value);
    });
  };
  std::size_t waiting = 0;
  values.take().for_each([&](const T& value) {
    outgoing[host_of(value)].push_back(value);
    if (++waiting % (kRoundBytes / sizeof(T)) == 0) exchange(true);
  });
  for (bool has_values = waiting > 0; exchange(has_values);) has_values = false;
}

}  // namespace shoal

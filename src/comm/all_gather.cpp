#include "comm/all_gather.h"

#include "base/wire.h"

namespace shoal {

AllGather::AllGather(const ReplicaGroup& group, std::atomic<std::uint64_t>* bytes)
    : group_(group), boxes_(group), relay_(group.arena().make<Relay>()) {
  if (group.mesh() == nullptr) return;
  group.add(
      {.run = [=, this, channel = group.mesh()->new_channel()](const auto& /*heartbeat*/) { relay(channel, bytes); }});
}

std::vector<std::string_view> AllGather::operator()(std::size_t replica, std::string_view message) const {
  group_.barrier(replica);
  const std::uint32_t answers = relay_.answered.value();
  boxes_.write(replica, message);
  group_.barrier(replica);

  std::vector<std::string_view> messages;
  if (group_.mesh() == nullptr) {
    for (std::size_t sender = 0; sender < group_.replicas(); ++sender) messages.push_back(boxes_.read(sender));
    return messages;
  }
  if (replica == 0) relay_.asked.notify();
  group_.await(replica, relay_.answered, answers + 1);
  for (Reader reader({relay_.messages.data(), relay_.size}); !reader.rest().empty();) messages.push_back(reader.text());
  return messages;
}

void AllGather::relay(std::uint64_t channel, std::atomic<std::uint64_t>* bytes) const {
  Writer own;
  for (;; relay_.answered.notify()) {
    group_.await(relay_.asked, [&] { return relay_.asked.value() != relay_.answered.value(); });
    own.clear();
    for (std::size_t replica = 0; replica < group_.replicas(); ++replica) own.put_array(boxes_.read(replica));
    std::uint64_t sent = 0;
    const std::vector<std::string> all =
        group_.mesh()->all_to_all(channel, std::vector(group_.hosts().count(), own.bytes()), sent);
    if (bytes != nullptr) *bytes += sent;

    relay_.size = 0;
    for (const std::string& each : all) relay_.size += each.size();
    char* next = relay_.messages.reserve(group_.arena(), relay_.size);
    for (const std::string& each : all) next = std::copy(each.begin(), each.end(), next);
  }
}

}  // namespace shoal

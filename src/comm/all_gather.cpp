#include "comm/all_gather.h"

#include "base/wire.h"

namespace shoal {

AllGather::AllGather(const Group& group, std::atomic<std::uint64_t>* bytes)
    : group_(group), boxes_(group), relay_(group.arena().make<Relay>()) {
  if (group.mesh() == nullptr) return;
  group.add({.run = [=, this, channel = group.mesh()->new_channel()](const auto& /*beat*/) { relay(channel, bytes); }});
}

std::vector<std::string_view> AllGather::operator()(std::size_t lane, std::string_view message) const {
  group_.barrier(lane);
  const std::uint32_t answers = relay_.answered.value();
  boxes_.write(lane, message);
  group_.barrier(lane);

  std::vector<std::string_view> messages;
  if (group_.mesh() == nullptr) {
    for (std::size_t sender = 0; sender < group_.lanes(); ++sender) messages.push_back(boxes_.read(sender));
    return messages;
  }
  if (lane == 0) relay_.asked.notify();
  group_.await(lane, relay_.answered, answers + 1);
  for (Reader reader({relay_.messages.data(), relay_.size}); !reader.rest().empty();) messages.push_back(reader.text());
  return messages;
}

void AllGather::relay(std::uint64_t channel, std::atomic<std::uint64_t>* bytes) const {
  Writer own;
  for (;; relay_.answered.notify()) {
    group_.await(relay_.asked, [&] { return relay_.asked.value() != relay_.answered.value(); });
    own.clear();
    for (std::size_t lane = 0; lane < group_.lanes(); ++lane) own.put_array(boxes_.read(lane));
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

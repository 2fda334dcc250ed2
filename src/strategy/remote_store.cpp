#include "strategy/remote_store.h"

#include <utility>

namespace shoal {

std::uint64_t RemoteStore::least_clock(std::uint64_t steps_taken) const {
  if (consistency() == Consistency::kAsync) return 0;
  return consistency() == Consistency::kSync ? steps_taken : steps_taken - std::min(steps_taken, setup_.max_staleness);
}

Client::Ticket RemoteStore::send(std::size_t server) {
  setup_.bytes += setup_.client.request_size();
  return setup_.client.send(server);
}

RemoteStore::Tickets RemoteStore::request(Operation operation, std::uint64_t least_clock, const Fill& fill) {
  Tickets tickets(servers());
  for (std::size_t server = 0; server < servers(); ++server) {
    Writer& request = setup_.client.begin(operation, setup_.store, least_clock);
    if (fill) fill(server, request);
    tickets[server] = send(server);
  }
  return tickets;
}

std::vector<std::uint64_t> RemoteStore::receive(Tickets& tickets,
                                                const std::function<void(std::size_t, Reader&)>& use) {
  std::vector<std::uint64_t> clocks(tickets.size());
  for (std::size_t server = 0; server < tickets.size(); ++server) {
    Client::Answer answer = setup_.client.await(server, tickets[server]);
    setup_.bytes += answer.bytes;
    clocks[server] = answer.clock;
    if (use) use(server, answer.items);
  }
  tickets.clear();
  return clocks;
}

void RemoteStore::note_read(const ReplicaStep& step, const std::vector<std::uint64_t>& clocks) {
  for (std::size_t server = 0; server < servers(); ++server)
    read_at_[server] = std::min(read_at_[server], clocks[server]);
  last_clock_ = clocks.front();
  if (consistency() == Consistency::kBoundedStaleness)
    setup_.meter.note_staleness(step.steps_taken - *std::min_element(clocks.begin(), clocks.end()));
}

void RemoteStore::push(const ReplicaStep& step, double rate_factor, const Fill& fill) {
  // A synchronous server holds one step's gradients at a time.
  const std::uint64_t least = consistency() == Consistency::kSync ? step.steps_taken : 0;
  for (std::size_t server = 0; server < servers(); ++server) {
    const std::uint64_t read_at = std::exchange(read_at_[server], UINT64_MAX);
    if (step.is_retry && unconfirmed_[server] == 0) continue;
    fill(server, setup_.client.begin(Operation::kPush, setup_.store, least)
                     .put(Push{step.steps_taken, read_at, step.share, step.rate_factor * rate_factor}));
    unconfirmed_[server] = send(server);
  }
}

bool RemoteStore::accepted() {
  bool all = true;
  for (std::size_t server = 0; server < servers(); ++server) {
    if (unconfirmed_[server] == 0) continue;
    const auto result = setup_.client.await(server, unconfirmed_[server]).items.get<PushResult>();
    all &= result.accepted != 0;
    if (result.accepted == 0) continue;
    setup_.meter.note_staleness(result.staleness);
    unconfirmed_[server] = 0;
  }
  return all;
}

}  // namespace shoal

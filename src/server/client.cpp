#include "server/client.h"

#include <fmt/format.h>

#include "base/messages.h"
#include "base/stopwatch.h"
#include "comm/replica_group.h"
#include "server/server.h"

namespace shoal {

Client::Client(const std::vector<ServerAddress>& servers, const Secret& secret, std::size_t worker, Poll poll)
    : servers_(servers), worker_(worker), poll_(std::move(poll)) {
  for (const ServerAddress& server : servers)
    sockets_.emplace_back(context_, server.endpoint, secret, Server::kQueue, false);
}

Writer& Client::begin(Operation operation, std::uint32_t store, std::uint64_t least_clock) {
  return request_.clear().put(Request{operation, store, worker_, ++tickets_, least_clock});
}

Client::Ticket Client::send(std::size_t server) {
  while (!sockets_[server].send(request_.bytes(), ReplicaGroup::kPollSeconds)) poll_(servers_[server].name.c_str());
  return tickets_;
}

Client::Answer Client::await(std::size_t server, Ticket ticket) {
  const PhaseScope waiting(Phase::kExchange);
  const std::string& name = servers_[server].name;
  while (true) {
    if (auto early = early_replies_.extract(ticket)) {
      reply_ = std::move(early.mapped());
    } else {
      while (!sockets_[server].receive(reply_, ReplicaGroup::kPollSeconds)) poll_(name.c_str());
    }
    Reader items(reply_);
    const auto reply = items.get<Reply>();
    if (reply.outcome == Outcome::kDiverged) throw DivergedError(items.message());
    if (reply.outcome != Outcome::kDone) throw Error(format_message("{} failed: {}", name, items.message()));
    if (reply.ticket == ticket) return {reply.clock, items, reply_.size()};
    early_replies_[reply.ticket].swap(reply_);
  }
}

}  // namespace shoal

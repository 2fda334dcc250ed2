#include "server/server.h"

#include <algorithm>

#include "base/cpu.h"
#include "comm/replica_group.h"

namespace shoal {

Server::Server(const Setup& setup, std::span<const StoreSpec> specs, ServerSocket& socket,
               const std::function<void()>& heartbeat)
    : setup_(setup), socket_(socket), heartbeat_(heartbeat) {
  parts_.reserve(specs.size());
  for (const StoreSpec& spec : specs) {
    parts_.push_back({.spec = spec,
                      .store = Store::make(spec, setup.index, setup.servers, heartbeat),
                      .clock = setup.steps_taken,
                      .pushes = std::vector<std::uint64_t>(setup.workers, setup.steps_taken),
                      .held = std::vector<std::string>(setup.workers)});
  }
}

void Server::run() {
  const FlushDenormals flush;
  for (ServerSocket::Message message;;) {
    heartbeat_();
    if (socket_.receive(message, ReplicaGroup::kPollSeconds)) handle(message);
  }
}

void Server::handle(ServerSocket::Message& message) {
  Request request;
  const auto refuse = [&](Outcome outcome, const Message& text) {
    socket_.send(message.sender, begin_reply(request, outcome, 0).put_message(text).bytes());
  };
  try {
    Reader items(message.body);
    request = items.get<Request>();
    carry_out(message, request, items);
  } catch (const DivergedError& error) {
    refuse(Outcome::kDiverged, error.message());
  } catch (const Error& error) {
    refuse(Outcome::kFailed, error.message());
  }
}

void Server::carry_out(ServerSocket::Message& message, const Request& request, Reader& items) {
  if (request.store >= parts_.size() || request.worker >= setup_.workers)
    throw MalformedMessage("there is no such store or worker");
  Part& part = parts_[request.store];
  if (request.least_clock > part.clock) return part.waiting.push_back(message);
  if (request.operation != Operation::kPush) {
    part.store->answer(request, items, begin_reply(request, Outcome::kDone, part.clock));
    socket_.send(message.sender, reply_.bytes());
    return;
  }

  const auto push = items.get<Push>();
  const Gradients gradients = part.store->parse(items);
  if (!(push.share >= 0 && push.share <= 1 && push.rate_factor >= 0))
    throw MalformedMessage("a number is out of range");
  if (part.spec.consistency != Consistency::kAsync)
    return push_in_step(part, request.worker, push, gradients, message.body);

  const std::uint64_t staleness = part.clock - std::min(push.read_at, part.clock);
  const bool accepted = staleness <= setup_.max_staleness;
  if (accepted) {
    part.store->update_late(gradients, {part.clock, push.rate_factor}, {part.clock - staleness, part.clock});
    ++part.clock;
  }
  begin_reply(request, Outcome::kDone, part.clock).put(Verdict{accepted ? 1U : 0U, staleness});
  socket_.send(message.sender, reply_.bytes());
}

void Server::push_in_step(Part& part, std::size_t worker, const Push& push, const Gradients& gradients,
                          std::string& body) {
  const bool sync = part.spec.consistency == Consistency::kSync;
  if (push.steps_taken != part.pushes[worker] || (sync && push.steps_taken != part.clock))
    throw MalformedMessage("it is for another step");
  ++part.pushes[worker];
  if (sync) {
    part.held[worker].swap(body);
  } else if (push.share > 0) {
    part.store->update_late(gradients, {push.steps_taken, push.rate_factor, push.share},
                            {std::min(push.read_at, push.steps_taken), push.steps_taken});
  }
  if (*std::min_element(part.pushes.begin(), part.pushes.end()) == part.clock) return;

  if (sync) {
    terms_.clear();
    for (const std::string& held : part.held) {
      Reader items(held);
      items.get<Request>();
      items.get<Push>();
      terms_.push_back(part.store->parse(items));
    }
    part.store->update(terms_, {push.steps_taken, push.rate_factor});
  }
  ++part.clock;
  release_waiting(part);
}

void Server::release_waiting(Part& part) {
  for (ServerSocket::Message& message : std::exchange(part.waiting, {})) handle(message);
}

Writer& Server::begin_reply(const Request& request, Outcome outcome, std::uint64_t clock) {
  return reply_.clear().put(Reply{request.ticket, outcome, clock});
}

}  // namespace shoal

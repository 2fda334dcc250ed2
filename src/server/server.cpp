#include "server/server.h"

#include <algorithm>

#include "base/cpu.h"
#include "comm/replica_group.h"

namespace shoal {

Server::Server(const Setup& setup, std::span<const StoreSpec> specs, ServerSocket& socket,
               const std::function<void()>& heartbeat)
    : setup_(setup), socket_(socket), heartbeat_(heartbeat) {
  stores_.reserve(specs.size());
  for (const StoreSpec& spec : specs) {
    stores_.push_back({.spec = spec,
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
    execute(message, request, items);
  } catch (const DivergedError& error) {
    refuse(Outcome::kDiverged, error.message());
  } catch (const Error& error) {
    refuse(Outcome::kFailed, error.message());
  }
}

void Server::execute(ServerSocket::Message& message, const Request& request, Reader& items) {
  if (request.store >= stores_.size() || request.worker >= setup_.workers)
    throw MalformedMessage("there is no such store or worker");
  StoreState& state = stores_[request.store];
  if (request.least_clock > state.clock) return state.waiting.push_back(message);
  if (request.operation != Operation::kPush) {
    Writer& reply = begin_reply(request, Outcome::kDone, state.clock);
    if (request.operation == Operation::kSkipTo) {
      state.clock = std::max(state.clock, items.get<std::uint64_t>());
    } else {
      state.store->answer(request, state.clock, items, reply);
    }
    socket_.send(message.sender, reply_.bytes());
    return;
  }

  const auto push = items.get<Push>();
  const Gradients gradients = state.store->parse(items);
  if (!(push.share >= 0 && push.share <= 1 && push.rate_factor >= 0))
    throw MalformedMessage("a number is out of range");
  if (state.spec.consistency != Consistency::kAsync)
    return push_in_step(state, request.worker, push, gradients, message.body);

  const std::uint64_t staleness = state.clock - std::min(push.read_at, state.clock);
  const bool accepted = staleness <= setup_.max_staleness;
  if (accepted) {
    state.store->update_late(gradients, {state.clock, push.rate_factor}, {state.clock - staleness, state.clock});
    ++state.clock;
  }
  begin_reply(request, Outcome::kDone, state.clock).put(PushResult{accepted ? 1U : 0U, staleness});
  socket_.send(message.sender, reply_.bytes());
}

void Server::push_in_step(StoreState& state, std::size_t worker, const Push& push, const Gradients& gradients,
                          std::string& body) {
  const bool sync = state.spec.consistency == Consistency::kSync;
  if (push.steps_taken != state.pushes[worker] || (sync && push.steps_taken != state.clock))
    throw MalformedMessage("it is for another step");
  ++state.pushes[worker];
  if (sync) {
    state.held[worker].swap(body);
  } else if (push.share > 0) {
    state.store->update_late(gradients, {push.steps_taken, push.rate_factor, push.share},
                             {std::min(push.read_at, push.steps_taken), push.steps_taken});
  }
  if (*std::min_element(state.pushes.begin(), state.pushes.end()) == state.clock) return;

  if (sync) {
    terms_.clear();
    for (const std::string& held : state.held) {
      Reader items(held);
      items.get<Request>();
      items.get<Push>();
      terms_.push_back(state.store->parse(items));
    }
    state.store->update(terms_, {push.steps_taken, push.rate_factor});
  }
  ++state.clock;
  release_waiting(state);
}

void Server::release_waiting(StoreState& state) {
  for (ServerSocket::Message& message : std::exchange(state.waiting, {})) handle(message);
}

Writer& Server::begin_reply(const Request& request, Outcome outcome, std::uint64_t clock) {
  return reply_.clear().put(Reply{request.ticket, outcome, clock});
}

}  // namespace shoal

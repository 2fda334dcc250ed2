#include "cluster/rendezvous.h"

#include <fmt/format.h>

#include <thread>

#include "base/clock.h"
#include "base/json.h"
#include "base/messages.h"
#include "base/report.h"
#include "base/text.h"
#include "comm/replica_group.h"

namespace shoal {
namespace {

using SortedJson = nlohmann::json;

/// Parses a JSON object. Any other text gives an empty object.
SortedJson object_from(const std::string& text) {
  SortedJson json = SortedJson::parse(text, nullptr, false);
  return json.is_object() ? json : SortedJson::object();
}

[[noreturn]] void throw_missing(const std::vector<int>& ranks, double seconds) {
  std::vector<std::string> names(ranks.size());
  std::transform(ranks.begin(), ranks.end(), names.begin(), [](int rank) { return std::to_string(rank); });
  throw WorkerError(ranks.at(0), format_message("{} {} did not join within {} s. Check that {} started, with the same "
                                                "MASTER_ADDR, MASTER_PORT and SHOAL_SECRET, or raise {--join-timeout}.",
                                                ranks.size() == 1 ? "rank" : "ranks", listed(names), seconds,
                                                ranks.size() == 1 ? "it" : "they"));
}

/// Returns why a rank may not join, or an empty string if it may.
std::string mismatch_of(const SortedJson& theirs, const SortedJson& ours, int rank) {
  const auto shown = [](const SortedJson& value) { return printable(unquoted(value)); };
  if (theirs.at("version") != ours.at("version")) {
    return fmt::format("rank {} has Shoal {}, but rank 0 has {}. Install the same version on all hosts.", rank,
                       shown(theirs.at("version")), shown(ours.at("version")));
  }
  for (const auto& [name, value] : ours.at("settings").items()) {
    const SortedJson other = theirs.at("settings").value(name, SortedJson());
    if (other == value) continue;
    return fmt::format("rank {} has {} as its {}, but rank 0 has {}. Start all ranks with the same settings.", rank,
                       shown(other), name, shown(value));
  }
  return "";
}

Listener listen_at_master(const Launch& launch) {
  // Here the host's name may stand for a loopback address that the others cannot reach, or for nothing.
  const std::string address = resolve(launch.master).value_or("");
  try {
    if (address == launch.master || launch.master == "localhost") return Listener::tcp(address, launch.port);
  } catch (const Error&) {
    // It may be an address that is forwarded to this host.
    if (address_toward(address) == address) throw;
  }
  return Listener::tcp(any_address(address), launch.port);
}

Listener listen_as_rank_0(const Launch& launch) {
  // The processes of a rank 0 that was just killed hold its port until they are gone too.
  constexpr double kDyingSeconds = 3;
  for (const double deadline = now() + kDyingSeconds;; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    try {
      return listen_at_master(launch);
    } catch (const Error& error) {
      if (now() > deadline)
        throw WorkerError(0, format_message("rank 0 {} Choose another port with SHOAL_PORT.", error.message()));
    }
  }
}

/// Rank 0's side of the rendezvous: it listens for the other ranks, checks their versions and settings, and tells all
/// when the group is complete.
class RendezvousServer {
 public:
  RendezvousServer(const Launch& launch, const SortedJson& join_request)
      : least_(static_cast<std::size_t>(launch.least_size)) {
    const Listener listener = listen_as_rank_0(launch);
    rendezvous_.server = std::make_unique<ServerSocket>(Secret(launch.secret), std::span(&listener, 1), 0);
    rendezvous_.server->linger();
    rendezvous_.senders.resize(static_cast<std::size_t>(launch.world_size));
    rendezvous_.join_requests = SortedJson(rendezvous_.senders.size(), nullptr);
    rendezvous_.join_requests[0] = join_request;
  }

  Rendezvous run(double seconds, const Context& context) {
    constexpr double kQuietSeconds = 3;
    const double start = now();
    bool has_told = false;
    for (ServerSocket::Message message; !missing().empty();) {
      throw_if_cancelled(context);
      if (now() > start + seconds && rendezvous_.senders.size() - missing().size() >= least_) break;
      if (now() > start + seconds) {
        tell_all({{"missing", missing()}, {"given_up", true}});
        throw_missing(missing(), seconds);
      }
      if (now() > start + kQuietSeconds && !std::exchange(has_told, true))
        inform(context, fmt::format("waiting  for {} to join", counted(missing().size(), "more rank")));
      if (rendezvous_.server->receive(message, ReplicaGroup::kPollSeconds)) handle_join_request(message);
    }
    rendezvous_.secret = Secret::random();
    tell_all({{"greetings", rendezvous_.join_requests}, {"secret", rendezvous_.secret}});
    return std::move(rendezvous_);
  }

 private:
  std::vector<int> missing() const {
    std::vector<int> ranks;
    for (std::size_t rank = 1; rank < rendezvous_.senders.size(); ++rank) {
      if (rendezvous_.senders[rank].empty()) ranks.push_back(static_cast<int>(rank));
    }
    return ranks;
  }

  void tell_all(const SortedJson& reply) {
    const std::string text = on_one_line<SortedJson>(reply);
    for (const std::string& sender : rendezvous_.senders) {
      if (!sender.empty()) rendezvous_.server->send(sender, text);
    }
  }

  void handle_join_request(const ServerSocket::Message& message) {
    const SortedJson theirs = object_from(message.body);
    std::size_t rank = 0;
    std::string fault;
    try {
      rank = theirs.at("rank");
      fault = mismatch_of(theirs, rendezvous_.join_requests[0], static_cast<int>(rank));
    } catch (const SortedJson::exception&) {
      return;
    }
    if (fault.empty() && (rank == 0 || rank >= rendezvous_.senders.size())) return;
    // A rank that has ended and was started again takes its own place.
    if (fault.empty() && !rendezvous_.senders[rank].empty() && rendezvous_.senders[rank] != message.sender &&
        rendezvous_.server->send(rendezvous_.senders[rank], on_one_line<SortedJson>({{"missing", missing()}})))
      fault = fmt::format("two processes have rank {}. Give each its own RANK.", rank);
    if (!fault.empty()) {
      rendezvous_.server->send(message.sender, on_one_line<SortedJson>({{"refusal", fault}}));
      tell_all({{"refusal", fault}});
      throw InputError(fault);
    }
    rendezvous_.senders[rank] = message.sender;
    rendezvous_.join_requests[rank] = theirs;
    rendezvous_.server->send(message.sender, on_one_line<SortedJson>({{"missing", missing()}}));
  }

  std::size_t least_;
  Rendezvous rendezvous_;
};

/// Runs the other ranks' side of the rendezvous: finds rank 0, asks to join, and waits until the group is complete.
Rendezvous join_as_client(const Launch& launch, SortedJson join_request, double seconds, const Context& context) {
  double deadline = now() + seconds;
  const auto give_up = [&](std::string_view reason) {
    throw WorkerError(
        0, format_message("rank {} could not reach rank 0 within {} s: {}. Check MASTER_ADDR and MASTER_PORT "
                          "and that rank 0 started, or raise {--join-timeout}.",
                          launch.rank, seconds, reason));
  };
  // A cluster may publish a host's name, or bring up its network, only after the others have started.
  std::optional<std::string> master;
  std::optional<std::string> own;
  while (!(master = resolve(launch.master)) || !(own = address_toward(*master))) {
    throw_if_cancelled(context);
    if (now() > deadline)
      give_up(fmt::format("there is no {} {}", master ? "route to" : "host", in_quotes(launch.master)));
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
  }
  join_request["address"] = *own;

  const std::string place = with_port(*master, launch.port);
  Rendezvous rendezvous{.context = std::make_unique<SocketContext>()};
  rendezvous.client =
      std::make_unique<ClientSocket>(*rendezvous.context, "tcp://" + place, Secret(launch.secret), 0, true);
  std::vector<int> missing;
  double asked_at = 0;
  for (std::string message; now() < deadline;) {
    throw_if_cancelled(context);
    // Rank 0 may still be ending the script's last run, and ignores requests to join until then.
    const bool is_open = rendezvous.client->state() == ClientSocket::State::kOpen;
    if (now() > asked_at + 4 * ReplicaGroup::kPollSeconds && (is_open || asked_at == 0)) {
      rendezvous.client->send(on_one_line<SortedJson>(join_request), 0);
      asked_at = now();
    }
    constexpr int kMostRefusals = 3;
    if (rendezvous.client->refusals() >= kMostRefusals) {
      throw InputError(
          format_message("{} was turned away at {}. Its SHOAL_SECRET differs from rank 0's, or what "
                         "listens there is not Shoal.",
                         Message::rank(launch.rank), place));
    }
    if (!rendezvous.client->receive(message, ReplicaGroup::kPollSeconds)) continue;
    const SortedJson reply = object_from(message);
    if (reply.contains("refusal")) throw InputError(reply["refusal"].get<std::string>());
    missing = reply.value("missing", missing);
    if (reply.contains("given_up")) break;
    // Once rank 0 answers, its deadline is the one that counts.
    deadline = now() + seconds;
    if (!reply.contains("greetings")) continue;
    rendezvous.join_requests = reply["greetings"];
    rendezvous.secret = reply["secret"];
    rendezvous.client->linger();
    return rendezvous;
  }
  if (missing.empty()) give_up("no run of Shoal answered at " + place);
  throw_missing(missing, seconds);
}

}  // namespace

bool answer_late_joiner(const Rendezvous& rendezvous, const ServerSocket::Message& message) {
  const SortedJson theirs = object_from(message.body);
  try {
    const int rank = theirs.at("rank");
    if (!rendezvous.join_requests.at(static_cast<std::size_t>(rank)).is_null()) return false;
    const std::string fault = mismatch_of(theirs, rendezvous.join_requests[0], rank);
    rendezvous.server->send(message.sender, on_one_line<SortedJson>(fault.empty() ? SortedJson{{"wait", true}}
                                                                                  : SortedJson{{"refusal", fault}}));
    return fault.empty();
  } catch (const SortedJson::exception&) {
    return false;
  }
}

Rendezvous join_rendezvous(const Launch& launch, SortedJson join_request, double seconds, const Context& context) {
  join_request["rank"] = launch.rank;
  join_request["settings"]["WORLD_SIZE"] = launch.world_size;
  // Text that is not UTF-8 must compare as it arrives.
  join_request = SortedJson::parse(on_one_line<SortedJson>(join_request));
  return launch.rank == 0 ? RendezvousServer(launch, join_request).run(seconds, context)
                          : join_as_client(launch, join_request, seconds, context);
}

}  // namespace shoal

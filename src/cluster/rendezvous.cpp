#include "cluster/rendezvous.h"

#include <fmt/format.h>

#include <thread>

#include "base/clock.h"
#include "base/messages.h"
#include "base/report.h"
#include "base/text.h"

namespace shoal {
namespace {

using SortedJson = nlohmann::json;

constexpr double kPollSeconds = 0.05;

std::string text_of(const SortedJson& json) { return json.dump(-1, ' ', false, SortedJson::error_handler_t::replace); }

/// Anything else becomes an empty object.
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

/// Empty if there is no reason to turn the rank away.
std::string objection(const SortedJson& theirs, const SortedJson& ours, int rank) {
  const auto shown = [](const SortedJson& value) {
    return printable(value.is_string() ? value.get<std::string>() : text_of(value));
  };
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

class Reception {
 public:
  Reception(const Launch& launch, const SortedJson& greeting) : least_(static_cast<std::size_t>(launch.least_size)) {
    const Listener listener = listen_as_rank_0(launch);
    meeting_.hub = std::make_unique<ServerSocket>(Secret(launch.secret), std::span(&listener, 1), 0);
    meeting_.hub->linger();
    meeting_.senders.resize(static_cast<std::size_t>(launch.world_size));
    meeting_.greetings = SortedJson(meeting_.senders.size(), nullptr);
    meeting_.greetings[0] = greeting;
  }

  Meeting run(double seconds, const Context& context) {
    constexpr double kQuietSeconds = 3;
    const double start = now();
    bool has_told = false;
    for (ServerSocket::Message message; !missing().empty();) {
      throw_if_cancelled(context);
      if (now() > start + seconds && meeting_.senders.size() - missing().size() >= least_) break;
      if (now() > start + seconds) {
        tell_all({{"missing", missing()}, {"given_up", true}});
        throw_missing(missing(), seconds);
      }
      if (now() > start + kQuietSeconds && !std::exchange(has_told, true))
        inform(context, fmt::format("waiting  for {} to join", counted(missing().size(), "more rank")));
      if (meeting_.hub->receive(message, kPollSeconds)) greet(message);
    }
    meeting_.secret = Secret::random();
    tell_all({{"greetings", meeting_.greetings}, {"secret", meeting_.secret}});
    return std::move(meeting_);
  }

 private:
  std::vector<int> missing() const {
    std::vector<int> ranks;
    for (std::size_t rank = 1; rank < meeting_.senders.size(); ++rank) {
      if (meeting_.senders[rank].empty()) ranks.push_back(static_cast<int>(rank));
    }
    return ranks;
  }

  void tell_all(const SortedJson& news) {
    const std::string text = text_of(news);
    for (const std::string& sender : meeting_.senders) {
      if (!sender.empty()) meeting_.hub->send(sender, text);
    }
  }

  void greet(const ServerSocket::Message& message) {
    const SortedJson theirs = object_from(message.body);
    std::size_t rank = 0;
    std::string fault;
    try {
      rank = theirs.at("rank");
      fault = objection(theirs, meeting_.greetings[0], static_cast<int>(rank));
    } catch (const SortedJson::exception&) {
      return;
    }
    if (fault.empty() && (rank == 0 || rank >= meeting_.senders.size())) return;
    // A rank that has ended and was started again takes its own place.
    if (fault.empty() && !meeting_.senders[rank].empty() && meeting_.senders[rank] != message.sender &&
        meeting_.hub->send(meeting_.senders[rank], text_of({{"missing", missing()}})))
      fault = fmt::format("two processes have rank {}. Give each its own RANK.", rank);
    if (!fault.empty()) {
      meeting_.hub->send(message.sender, text_of({{"refusal", fault}}));
      tell_all({{"refusal", fault}});
      throw InputError(fault);
    }
    meeting_.senders[rank] = message.sender;
    meeting_.greetings[rank] = theirs;
    meeting_.hub->send(message.sender, text_of({{"missing", missing()}}));
  }

  std::size_t least_;
  Meeting meeting_;
};

Meeting join(const Launch& launch, SortedJson greeting, double seconds, const Context& context) {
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
  greeting["address"] = *own;

  const std::string place = with_port(*master, launch.port);
  Meeting meeting{.context = std::make_unique<SocketContext>()};
  meeting.spoke = std::make_unique<ClientSocket>(*meeting.context, "tcp://" + place, Secret(launch.secret), 0, true);
  std::vector<int> missing;
  double greeted_at = 0;
  for (std::string message; now() < deadline;) {
    throw_if_cancelled(context);
    // Rank 0 may still be ending the script's last run, and passes over greetings until then.
    const bool is_open = meeting.spoke->state() == ClientSocket::State::kOpen;
    if (now() > greeted_at + 4 * kPollSeconds && (is_open || greeted_at == 0)) {
      meeting.spoke->send(text_of(greeting), 0);
      greeted_at = now();
    }
    constexpr int kRefusalsToBelieve = 3;
    if (meeting.spoke->refusals() >= kRefusalsToBelieve) {
      throw InputError(
          format_message("{} was turned away at {}. Its SHOAL_SECRET differs from rank 0's, or what "
                         "listens there is not Shoal.",
                         Message::rank(launch.rank), place));
    }
    if (!meeting.spoke->receive(message, kPollSeconds)) continue;
    const SortedJson news = object_from(message);
    if (news.contains("refusal")) throw InputError(news["refusal"].get<std::string>());
    missing = news.value("missing", missing);
    if (news.contains("given_up")) break;
    // Once rank 0 answers, its deadline is the one that counts.
    deadline = now() + seconds;
    if (!news.contains("greetings")) continue;
    meeting.greetings = news["greetings"];
    meeting.secret = news["secret"];
    meeting.spoke->linger();
    return meeting;
  }
  if (missing.empty()) give_up("no run of Shoal answered at " + place);
  throw_missing(missing, seconds);
}

}  // namespace

bool greet_latecomer(const Meeting& meeting, const ServerSocket::Message& message) {
  const SortedJson theirs = object_from(message.body);
  try {
    const int rank = theirs.at("rank");
    if (!meeting.greetings.at(static_cast<std::size_t>(rank)).is_null()) return false;
    const std::string fault = objection(theirs, meeting.greetings[0], rank);
    meeting.hub->send(message.sender,
                      text_of(fault.empty() ? SortedJson{{"wait", true}} : SortedJson{{"refusal", fault}}));
    return fault.empty();
  } catch (const SortedJson::exception&) {
    return false;
  }
}

Meeting meet(const Launch& launch, SortedJson greeting, double seconds, const Context& context) {
  greeting["rank"] = launch.rank;
  greeting["settings"]["WORLD_SIZE"] = launch.world_size;
  // Text that is not UTF-8 must compare as it arrives.
  greeting = SortedJson::parse(text_of(greeting));
  return launch.rank == 0 ? Reception(launch, greeting).run(seconds, context)
                          : join(launch, greeting, seconds, context);
}

}  // namespace shoal

#include "cluster/process_group.h"

#include <fmt/format.h>

#include <future>
#include <set>

#include "base/cpu.h"
#include "base/messages.h"
#include "base/report.h"
#include "base/wire.h"

namespace shoal {

ProcessGroup::ProcessGroup(const Launch& launch, const std::string& version, const nlohmann::json& settings,
                           Deadlines deadlines, Context context)
    : rank_(launch.rank), context_(context) {
  Meeting meeting = meet(
      launch, {{"version", version}, {"settings", settings}, {"host", host_identity()}, {"cores", allowed_cores()}},
      deadlines.join, context);
  const nlohmann::json greetings = meeting.greetings;
  access_.secret = meeting.secret;
  link_ = std::make_unique<Link>(std::move(meeting), rank_, deadlines.silence);

  context_.cancelled = [this, cancelled = std::move(context.cancelled)] {
    if (cancelled && cancelled()) return true;
    link_->check();
    return false;
  };
  if (rank_ != 0) {
    context_.progress = nullptr;
    context_.log = nullptr;
    context_.warn = [this, context](const Message& message) {
      const bool is_named = message.leading_rank() == rank_;
      warn(context, is_named ? message : format_message("{}: {}", Message::rank(rank_), message));
    };
  }
  try {
    take_seats(greetings);
    if (count() > 1 && leads_host()) connect_hosts(deadlines.join);
  } catch (...) {
    announce(std::current_exception());
    throw;
  }
}

ProcessGroup::~ProcessGroup() {
  if (!own_cores_.empty()) allow_cores(own_cores_);
}

void ProcessGroup::take_seats(const nlohmann::json& greetings) {
  const nlohmann::json& own = greetings[static_cast<std::size_t>(rank_)];
  std::map<std::string, std::size_t> numbers;
  std::vector<std::vector<int>> ranks;
  std::set<int> cores;
  for (const nlohmann::json& greeting : greetings) {
    if (greeting.is_null()) continue;
    const std::size_t host = numbers.try_emplace(greeting["host"], ranks.size()).first->second;
    if (host == ranks.size()) ranks.emplace_back();
    ranks[host].push_back(greeting["rank"]);
    if (greeting["host"] == own["host"]) cores.merge(greeting["cores"].get<std::set<int>>());
  }
  arrange(ranks, numbers[own["host"]]);
  if (leads_host() && cores.size() > own["cores"].size()) {
    own_cores_ = allowed_cores();
    allow_cores({cores.begin(), cores.end()});
  }
  if (count() == 1) return;
  access_.address = rank_ != 0
                        ? own["address"].get<std::string>()
                        : address_toward(greetings[static_cast<std::size_t>(leader_of(1))]["address"]).value_or("");
}

void ProcessGroup::connect_hosts(double seconds) {
  // Connecting cannot be interrupted, so it gets little time. All hosts are listening when it starts.
  constexpr double kMostSeconds = 15;
  mesh_ = std::make_unique<Mesh>(*this, access_.address, std::min(seconds, kMostSeconds));
  channel_ = mesh_->new_channel();
  std::vector<std::string> cards = {mesh_->card()};
  if (rank_ == 0) {
    for (std::size_t host = 1; host < count(); ++host) cards.push_back(receive(leader_of(host)));
    Writer all;
    for (const std::string& card : cards) all.put_array(card);
    for (std::size_t host = 1; host < count(); ++host) link_->send(leader_of(host), all.bytes());
  } else {
    link_->send(0, cards[0]);
    cards.clear();
    const std::string all = receive(0);
    for (Reader reader(all); !reader.rest().empty();) cards.emplace_back(reader.text());
  }
  mesh_->connect(cards);
}

std::string ProcessGroup::receive(int rank, const std::function<void()>& poll) const {
  while (true) {
    if (std::optional<std::string> message = link_->receive(rank, ReplicaGroup::kPollSeconds))
      return std::move(*message);
    throw_if_cancelled(context_);
    if (poll) poll();
  }
}

std::vector<std::string> ProcessGroup::all_to_all(const std::vector<std::string_view>& outgoing) const {
  if (!mesh_) return Hosts::all_to_all(outgoing);
  std::uint64_t sent = 0;
  auto incoming = std::async(std::launch::async, [&] { return mesh_->all_to_all(channel_, outgoing, sent); });
  try {
    while (incoming.wait_for(std::chrono::duration<double>(ReplicaGroup::kPollSeconds)) != std::future_status::ready)
      throw_if_cancelled(context_);
    return incoming.get();
  } catch (const ConnectionLost&) {
    throw_cause_of_loss();
    throw;
  } catch (...) {
    mesh_->abort();
    throw;
  }
}

void ProcessGroup::throw_cause_of_loss() const {
  constexpr double kEchoSeconds = 2;
  link_->check(kEchoSeconds);
}

}  // namespace shoal

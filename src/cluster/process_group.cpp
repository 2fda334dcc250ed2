#include "cluster/process_group.h"

#include <fmt/format.h>

#include <future>
#include <set>

#include "base/cpu.h"
#include "base/messages.h"
#include "base/report.h"
#include "base/system.h"
#include "base/wire.h"

namespace shoal {

ProcessGroup::ProcessGroup(const Launch& launch, const std::string& version, const nlohmann::json& settings,
                           Deadlines deadlines, Context context, bool has_devices)
    : rank_(launch.rank), context_(context) {
  Rendezvous rendezvous = join_rendezvous(launch,
                                          {{"version", version},
                                           {"settings", settings},
                                           {"machine", machine_identity()},
                                           {"host", host_identity()},
                                           {"cores", os::allowed_cores()}},
                                          deadlines.join, context);
  const nlohmann::json join_requests = rendezvous.join_requests;
  access_.secret = rendezvous.secret;
  control_ = std::make_unique<ControlChannel>(std::move(rendezvous), rank_, deadlines.watchdog);

  context_.cancelled = [this, cancelled = std::move(context.cancelled)] {
    if (cancelled && cancelled()) return true;
    control_->check();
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
    group_ranks_by_host(join_requests, has_devices);
    if (count() > 1 && leads_host()) connect_hosts(deadlines.join);
  } catch (...) {
    announce(std::current_exception());
    throw;
  }
}

ProcessGroup::~ProcessGroup() {
  if (!own_cores_.empty()) os::allow_cores(own_cores_);
}

void ProcessGroup::group_ranks_by_host(const nlohmann::json& join_requests, bool has_devices) {
  const nlohmann::json& own = join_requests[static_cast<std::size_t>(rank_)];
  const char* host_key = has_devices ? "rank" : "host";
  std::map<nlohmann::json, std::size_t> numbers;
  std::vector<std::vector<int>> ranks;
  std::set<int> cores;
  for (const nlohmann::json& join_request : join_requests) {
    if (join_request.is_null()) continue;
    const std::size_t host = numbers.try_emplace(join_request[host_key], ranks.size()).first->second;
    if (host == ranks.size()) ranks.emplace_back();
    ranks[host].push_back(join_request["rank"]);
    if (join_request.value("machine", nlohmann::json()) != own["machine"]) continue;
    local_rank_ += join_request["rank"] < rank_ ? 1 : 0;
    if (join_request[host_key] == own[host_key]) {
      cores.merge(join_request["cores"].get<std::set<int>>());
    } else if (join_request["cores"] == own["cores"]) {
      ++hosts_on_own_cores_;
    }
  }
  arrange(ranks, numbers[own[host_key]]);
  if (leads_host() && cores.size() > own["cores"].size()) {
    own_cores_ = os::allowed_cores();
    os::allow_cores({cores.begin(), cores.end()});
  }
  if (count() == 1) return;
  access_.address = rank_ != 0
                        ? own["address"].get<std::string>()
                        : address_toward(join_requests[static_cast<std::size_t>(leader_of(1))]["address"]).value_or("");
}

void ProcessGroup::connect_hosts(double seconds) {
  // Connecting cannot be interrupted, so it gets little time. All hosts are listening when it starts.
  constexpr double kMostSeconds = 15;
  mesh_ = std::make_unique<Mesh>(*this, access_.address, std::min(seconds, kMostSeconds));
  channel_ = mesh_->new_channel();
  std::vector<std::string> all_addresses = {mesh_->addresses()};
  if (rank_ == 0) {
    for (std::size_t host = 1; host < count(); ++host) all_addresses.push_back(receive(leader_of(host)));
    Writer all;
    for (const std::string& addresses : all_addresses) all.put_array(addresses);
    for (std::size_t host = 1; host < count(); ++host) control_->send(leader_of(host), all.bytes());
  } else {
    control_->send(0, all_addresses[0]);
    all_addresses.clear();
    const std::string all = receive(0);
    for (Reader reader(all); !reader.rest().empty();) all_addresses.emplace_back(reader.text());
  }
  mesh_->connect(all_addresses);
}

std::string ProcessGroup::receive(int rank, const std::function<void()>& poll) const {
  while (true) {
    if (std::optional<std::string> message = control_->receive(rank, ReplicaGroup::kPollSeconds))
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
  constexpr double kCauseSeconds = 2;
  control_->check(kCauseSeconds);
}

}  // namespace shoal

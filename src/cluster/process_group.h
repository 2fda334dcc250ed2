#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/hosts.h"
#include "cluster/control_channel.h"
#include "comm/mesh.h"
#include "server/endpoints.h"

namespace shoal {

/// Connects this process to the other ranks that a launcher such as torchrun started, and groups them by host.
///
/// Each rank stands for one worker. The lowest rank on a host *leads* it: it reads the host's rows and forks the
/// workers of all the host's ranks, so that they share memory. The other ranks only wait for the result.
///
/// Make it, use it and destroy it on one thread.
class ProcessGroup final : public Hosts {
 public:
  /// The seconds for which ranks may take to join, and for which a rank may then be silent.
  struct Deadlines {
    double join;
    double watchdog;
  };

  /// Returns when all ranks have joined with this `version` and these `settings`, and the hosts are connected. With
  /// `has_devices`, each rank is a host of its own, because a launcher may hide a rank's GPU from the others.
  ProcessGroup(const Launch& launch, const std::string& version, const nlohmann::json& settings, Deadlines deadlines,
               Context context, bool has_devices = false);
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  ~ProcessGroup() override;

  int rank() const { return rank_; }
  /// Returns how many lower ranks are on this one's machine.
  std::size_t local_rank() const { return local_rank_; }
  /// Returns how many hosts, this one included, have the same cores of the same machine.
  std::size_t hosts_on_own_cores() const { return hosts_on_own_cores_; }
  bool leads_host() const { return leader_of(self()) == rank_; }
  /// Returns the caller's context, except that polling it also throws the failures of other ranks, and that only rank 0
  /// logs information.
  const Context& context() const { return context_; }
  const NetworkAccess& access() const { return access_; }
  /// Returns null on one host, and on a rank that leads no host.
  Mesh* mesh() const { return mesh_.get(); }

  ControlChannel& control() const { return *control_; }
  /// Waits for a rank's next message, and calls `poll` meanwhile.
  std::string receive(int rank, const std::function<void()>& poll = {}) const;
  std::vector<std::string> all_to_all(const std::vector<std::string_view>& outgoing) const override;

  /// Tells all ranks of an error on this one.
  void announce(const std::exception_ptr& error) const { control_->announce(Failure::of(error, rank_)); }
  /// Throws the failure of another rank, if one is announced soon. That is the most likely cause of a broken
  /// connection.
  void throw_cause_of_loss() const;

 private:
  void group_ranks_by_host(const nlohmann::json& join_requests, bool has_devices);
  void connect_hosts(double seconds);

  int rank_;
  std::size_t local_rank_ = 0;
  std::size_t hosts_on_own_cores_ = 1;
  Context context_;
  NetworkAccess access_;
  std::vector<int> own_cores_;  ///< This rank's own cores, while it also uses those of its host's other ranks.
  std::unique_ptr<Mesh> mesh_;
  std::uint64_t channel_ = 0;
  /// It is destroyed first, so that the other ranks hear the reason before the mesh breaks.
  std::unique_ptr<ControlChannel> control_;
};

}  // namespace shoal

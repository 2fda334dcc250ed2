#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/hosts.h"
#include "cluster/link.h"
#include "comm/mesh.h"
#include "server/endpoints.h"

namespace shoal {

/// The ranks that a launcher started, as one of them sees them. Each stands for one worker. The lowest rank on a host
/// *leads* it: it reads the host's rows and forks the workers of all its ranks, so that they share memory. The others
/// only wait for the result.
///
/// Make it, use it and destroy it on one thread.
class ProcessGroup final : public Hosts {
 public:
  struct Deadlines {
    double join;
    double silence;
  };

  /// Returns when all ranks have joined with this `version` and these `settings`, and the hosts are connected.
  ProcessGroup(const Launch& launch, const std::string& version, const nlohmann::json& settings, Deadlines deadlines,
               Context context);
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  ~ProcessGroup() override;

  int rank() const { return rank_; }
  bool leads_host() const { return leader_of(self()) == rank_; }
  /// The caller's, except that polling it also throws the failures of other ranks, and that only rank 0 informs.
  const Context& context() const { return context_; }
  const NetworkAccess& access() const { return access_; }
  /// Null on one host, and on a rank that leads none.
  Mesh* mesh() const { return mesh_.get(); }

  Link& link() const { return *link_; }
  /// Waits for a rank's next message, and calls `poll` meanwhile.
  std::string receive(int rank, const std::function<void()>& poll = {}) const;
  std::vector<std::string> all_to_all(const std::vector<std::string_view>& outgoing) const override;

  /// Tells all ranks of an error here.
  void announce(const std::exception_ptr& error) const { link_->announce(Failure::of(error, rank_)); }
  /// A broken connection is most likely the echo of a failure elsewhere. Throws that, if it is heard of soon.
  void throw_cause_of_loss() const;

 private:
  void take_seats(const nlohmann::json& greetings);
  void connect_hosts(double seconds);

  int rank_;
  Context context_;
  NetworkAccess access_;
  std::vector<int> own_cores_;  ///< Set while a leader also uses those of its host's other ranks.
  std::unique_ptr<Mesh> mesh_;
  std::uint64_t channel_ = 0;
  std::unique_ptr<Link> link_;  ///< It goes first, so that the others hear why before the mesh breaks.
};

}  // namespace shoal

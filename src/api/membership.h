#pragma once

#include <memory>
#include <optional>

#include "base/interruption.h"
#include "cluster/placement.h"
#include "cluster/process_group.h"
#include "cluster/recovery.h"
#include "strategy/exchange.h"

namespace shoal {

/// Who trains: this process's workers and, under a launcher, the other ranks. After a loss it forms anew, and all that
/// it tells may then have changed. It must not move.
class Membership {
 public:
  struct Setup {
    std::optional<std::size_t> most_cores;  ///< That the workers of this host share.
    bool can_move_tables = true;
    std::optional<Launch> launch;
    nlohmann::json settings;  ///< That all ranks must agree on.
    int earlier_restarts = 0;
  };

  /// Waits for the other ranks. It borrows `options`.
  Membership(const TrainOptions& options, Setup setup, Context context);
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;

  int rank() const { return setup_.launch ? setup_.launch->rank : 0; }
  bool is_launched() const { return setup_.launch.has_value(); }
  /// Null without a launcher.
  const ProcessGroup* process_group() const { return process_group_.get(); }
  bool leads_host() const { return !process_group_ || process_group_->leads_host(); }
  const Hosts& hosts() const { return process_group_ ? *process_group_ : alone_; }
  const Placement& placement() const { return *placement_; }
  const Plan& plan() const { return plan_; }
  int restarts() const { return recovery_.restarts(); }
  /// The caller's, except that polling it also throws the failures of other ranks.
  const Context& context() const { return context_; }
  /// The caller's wish to stop or, on rank 0, any rank's.
  Interruption& interruption() { return interruption_; }

  /// An exchange whose group has `replicas` in each worker.
  std::shared_ptr<Exchange> make_exchange(std::size_t replicas) const;
  bool wants_to_grow() const;
  /// Call it while a `WorkerLost` or a `ScaleUpRequested` is being handled. It throws if the run cannot go on.
  void regroup();
  /// Tells the other ranks why this one gives up.
  void announce(const std::exception_ptr& error) const;

 private:
  void form();
  void poll();

  const TrainOptions& options_;
  Setup setup_;
  Interruption interruption_;
  Context own_context_;
  Context context_;
  Recovery recovery_;
  Hosts alone_;
  std::unique_ptr<ProcessGroup> process_group_;
  Plan plan_;
  std::optional<Placement> placement_;
};

}  // namespace shoal

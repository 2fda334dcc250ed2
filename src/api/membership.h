#pragma once

#include <memory>
#include <optional>

#include "base/interruption.h"
#include "cluster/placement.h"
#include "cluster/process_group.h"
#include "cluster/recovery.h"
#include "strategy/exchange.h"

namespace shoal {

/// Knows which workers train at present: this process's and, under a launcher, the other ranks'. After a loss it asks
/// `Recovery` whether to go on, and forms the group anew, so all that it tells may then have changed. The object must
/// not move.
class Membership {
 public:
  /// How this process was launched, and what it must agree on with the other ranks.
  struct Setup {
    std::optional<std::size_t> most_cores;  ///< The most cores that the workers of this host may share.
    bool can_move_tables = true;
    std::optional<Launch> launch;
    nlohmann::json settings;  ///< The settings that all ranks must agree on.
    int earlier_restarts = 0;
    bool has_devices = false;  ///< Whether each rank has a GPU of its own, and is therefore a host of its own.
  };

  /// Waits for the other ranks. The object borrows `options`.
  Membership(const TrainOptions& options, Setup setup, Context context);
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;

  int rank() const { return setup_.launch ? setup_.launch->rank : 0; }
  bool is_launched() const { return setup_.launch.has_value(); }
  /// Returns null without a launcher.
  const ProcessGroup* process_group() const { return process_group_.get(); }
  bool leads_host() const { return !process_group_ || process_group_->leads_host(); }
  const Hosts& hosts() const { return process_group_ ? *process_group_ : alone_; }
  const Placement& placement() const { return *placement_; }
  const StrategyPlan& plan() const { return plan_; }
  int restarts() const { return recovery_.restarts(); }
  /// Returns the caller's context, except that polling it also throws the failures of other ranks.
  const Context& context() const { return context_; }
  /// Returns the caller's wish to stop or, on rank 0, that of any rank.
  Interruption& interruption() { return interruption_; }

  /// Decides how many threads each worker has. Call it again if the batch size changes.
  void place_workers();
  /// Makes an exchange whose group has `replicas` in each worker.
  std::shared_ptr<Exchange> make_exchange(std::size_t replicas) const;
  bool wants_to_grow() const;
  /// Forms the group anew, or throws if the run cannot go on. Call it while a `WorkerLost` or a `ScaleUpRequested` is
  /// being handled.
  void recover();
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
  StrategyPlan plan_;
  std::optional<Placement> placement_;
};

}  // namespace shoal

#pragma once

#include <vector>

#include "cluster/local_executor.h"
#include "cluster/process_group.h"
#include "train/snapshot_manager.h"

namespace shoal {

/// Runs the training loop's commands on the workers of all hosts. It lives on rank 0, and passes each command to this
/// host's `LocalExecutor` and to the other hosts' leaders, which `follow`.
class DistributedExecutor final : public Executor {
 public:
  DistributedExecutor(const ProcessGroup& process_group, LocalExecutor& own)
      : process_group_(process_group), own_(own) {}

  SegmentStats train(const Segment& segment, const std::function<bool(const SegmentStats&)>& on_progress) override;
  std::vector<Histogram> progressive() override;
  std::vector<ReplicaProfile> take_times() override;
  ValidationResult validate(const ValidationRequest& request) override;
  std::vector<std::string> worker_state(std::uint64_t steps_taken) override;
  void request_checkpoint_rows(ReadMode read_mode) override;
  /// Lets the other hosts end their workers and servers.
  void shut_down();

  /// Carries out rank 0's commands on another host, until rank 0 calls `shut_down`.
  static void follow(const ProcessGroup& process_group, LocalExecutor& own, SnapshotManager& snapshot_manager);

 private:
  /// Has all hosts score their rows round by round, and passes this host's to `use`.
  void score(const std::function<void(const Scored&)>& use);
  void send_to_leaders(std::string_view command) const;
  std::string receive_from(std::size_t host) const;

  const ProcessGroup& process_group_;
  LocalExecutor& own_;
};

}  // namespace shoal

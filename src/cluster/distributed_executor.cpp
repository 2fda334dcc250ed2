#include "cluster/distributed_executor.h"

#include <fmt/format.h>

#include "base/clock.h"
#include "base/wire.h"

namespace shoal {
namespace {

/// What rank 0 tells the leader of another host to do.
enum class Command : std::uint8_t {
  kTrain,
  kStop,
  kValidate,
  kScore,
  kEndScoring,
  kSnapshot,
  kWriteRows,
  kShutDown,
  kSendHistogram,
  kSendTimes
};

/// A host's progress in a segment of training steps. The host sends these to rank 0 until one is final.
struct SegmentUpdate {
  SegmentStats stats;
  bool is_final = false;
};

/// What rank 0 must know of the validation rows that a host has scored in one round.
struct RoundSummary {
  static RoundSummary of(const Scored& scored) {
    return {scored.has_more, scored.labels.empty() ? 0 : scored.outputs.columns};
  }

  bool has_more = false;
  std::size_t width = 0;  ///< A row has so many outputs. It is 0 if there were no rows.
};

/// Scores each round that rank 0 asks for on another host. `next_command` waits for rank 0.
void score_on_request(const std::function<std::string()>& next_command, ControlChannel& control, LocalExecutor& own,
                      const std::function<void(const Scored&)>& use) {
  while (true) {
    const std::string message = next_command();
    Reader items(message);
    if (items.get<Command>() == Command::kEndScoring) return;
    const Scored scored = own.score_round(items.get<std::size_t>());
    if (!scored.labels.empty()) use(scored);
    control.send(0, Writer().put(RoundSummary::of(scored)).bytes());
  }
}

}  // namespace

std::string DistributedExecutor::receive_from(std::size_t host) const {
  return process_group_.receive(process_group_.leader_of(host), [&] { own_.check(); });
}

void DistributedExecutor::send_to_leaders(std::string_view command) const {
  for (std::size_t host = 1; host < process_group_.count(); ++host)
    process_group_.control().send(process_group_.leader_of(host), command);
}

SegmentStats DistributedExecutor::train(const Segment& segment,
                                        const std::function<bool(const SegmentStats&)>& on_progress) {
  send_to_leaders(Writer().put(Command::kTrain).put(segment).bytes());
  std::vector<SegmentUpdate> updates(process_group_.count());
  const auto total = [&](SegmentStats stats) {
    for (std::size_t host = 1; host < process_group_.count(); ++host) {
      while (!updates[host].is_final) {
        const std::optional<std::string> message = process_group_.control().receive(process_group_.leader_of(host), 0);
        if (!message) break;
        updates[host] = Reader(*message).get<SegmentUpdate>();
      }
      stats.add_host(updates[host].stats);
    }
    return stats;
  };
  bool stopping = false;
  const SegmentStats own = own_.train(segment, [&](const SegmentStats& own_so_far) {
    const SegmentStats so_far = total(own_so_far);
    if ((on_progress(so_far) || so_far.stopped) && !std::exchange(stopping, true))
      send_to_leaders(Writer().put(Command::kStop).bytes());
    return stopping;
  });
  for (std::size_t host = 1; host < process_group_.count(); ++host) {
    while (!updates[host].is_final) updates[host] = Reader(receive_from(host)).get<SegmentUpdate>();
  }
  return total(own);
}

std::vector<Histogram> DistributedExecutor::progressive() {
  send_to_leaders(Writer().put(Command::kSendHistogram).bytes());
  std::vector<Histogram> all = own_.progressive();
  for (std::size_t host = 1; host < process_group_.count(); ++host) {
    const std::string message = receive_from(host);
    const std::span<const Histogram> theirs = Reader(message).array<Histogram>(all.size());
    for (std::size_t i = 0; i < all.size(); ++i) all[i].add(theirs[i]);
  }
  return all;
}

std::vector<ReplicaProfile> DistributedExecutor::take_times() {
  send_to_leaders(Writer().put(Command::kSendTimes).put(now()).bytes());
  std::vector<ReplicaProfile> all = own_.take_times();
  for (std::size_t host = 1; host < process_group_.count(); ++host) {
    const std::string message = receive_from(host);
    for (Reader items(message); !items.rest().empty();) all.push_back(ReplicaProfile::read(items));
  }
  return all;
}

ValidationResult DistributedExecutor::validate(const ValidationRequest& request) {
  send_to_leaders(Writer().put(Command::kValidate).put(request).bytes());
  return own_.validate(request, [this](const auto& use) { score(use); });
}

void DistributedExecutor::score(const std::function<void(const Scored&)>& use) {
  std::size_t width = 0;
  // A host that has no rows left still takes part, because the others may need its shards.
  for (auto [round, more] = std::pair(std::size_t{0}, true); std::exchange(more, false); ++round) {
    send_to_leaders(Writer().put(Command::kScore).put(round).bytes());
    const Scored scored = own_.score_round(round);
    if (!scored.labels.empty()) use(scored);
    for (std::size_t host = 0; host < process_group_.count(); ++host) {
      const RoundSummary summary = host > 0 ? Reader(receive_from(host)).get<RoundSummary>() : RoundSummary::of(scored);
      more |= summary.has_more;
      if (summary.width == 0) continue;
      if (const int rank = process_group_.leader_of(host); width != 0 && summary.width != width)
        throw WorkerError(rank, fmt::format("the model's output has another shape on rank {}.", rank));
      width = summary.width;
    }
  }
  send_to_leaders(Writer().put(Command::kEndScoring).bytes());
}

std::vector<std::string> DistributedExecutor::worker_state(std::uint64_t steps_taken) {
  send_to_leaders(Writer().put(Command::kSnapshot).put(steps_taken).bytes());
  return own_.worker_state(steps_taken);
}

void DistributedExecutor::request_checkpoint_rows(ReadMode read_mode) {
  send_to_leaders(Writer().put(Command::kWriteRows).put(read_mode).bytes());
}

void DistributedExecutor::shut_down() { send_to_leaders(Writer().put(Command::kShutDown).bytes()); }

void DistributedExecutor::follow(const ProcessGroup& process_group, LocalExecutor& own,
                                 SnapshotManager& snapshot_manager) {
  ControlChannel& control = process_group.control();
  const auto next_command = [&] {
    return process_group.receive(0, [&] {
      own.check();
      snapshot_manager.check();
    });
  };
  while (true) {
    const std::string message = next_command();
    Reader items(message);
    const auto command = items.get<Command>();
    if (command == Command::kShutDown) return;
    if (command == Command::kSnapshot) {
      const auto steps = items.get<std::uint64_t>();
      snapshot_manager.join_snapshot(steps, own.worker_state(steps));
    } else if (command == Command::kWriteRows) {
      snapshot_manager.join_checkpoint(items.get<ReadMode>());
    } else if (command == Command::kValidate) {
      own.validate(items.get<ValidationRequest>(),
                   [&](const auto& use) { score_on_request(next_command, control, own, use); });
    } else if (command == Command::kSendHistogram) {
      control.send(0, Writer().put_array(own.progressive()).bytes());
    } else if (command == Command::kSendTimes) {
      const double ahead = items.get<double>() - now();
      Writer answer;
      for (ReplicaProfile& time : own.take_times()) time.shift(ahead), time.write(answer);
      control.send(0, answer.bytes());
    } else if (command == Command::kTrain) {
      const SegmentStats stats = own.train(items.get<Segment>(), [&](const SegmentStats& so_far) {
        control.send(0, Writer().put(SegmentUpdate{so_far, false}).bytes());
        // Until this segment's final update, the only command can be to stop.
        return control.receive(0, 0).has_value();
      });
      control.send(0, Writer().put(SegmentUpdate{stats, true}).bytes());
    }
  }
}

}  // namespace shoal

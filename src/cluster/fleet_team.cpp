#include "cluster/fleet_team.h"

#include <fmt/format.h>

#include "base/wire.h"

namespace shoal {
namespace {

enum class Order : std::uint8_t { kTrain, kStop, kScore, kMark, kSendRows, kDismiss };

/// A host's word on a segment. It sends these until one is final.
struct Bulletin {
  Tally tally;
  bool is_final = false;
};

}  // namespace

void FleetTeam::tell_leaders(std::string_view order) const {
  for (std::size_t host = 1; host < fleet_.count(); ++host) fleet_.link().send(fleet_.leader_of(host), order);
}

Tally FleetTeam::train(const Segment& segment, const std::function<bool(const Tally&)>& watch) {
  tell_leaders(Writer().put(Order::kTrain).put(segment).bytes());
  std::vector<Bulletin> bulletins(fleet_.count());
  const auto total = [&](Tally tally) {
    for (std::size_t host = 1; host < fleet_.count(); ++host) {
      while (!bulletins[host].is_final) {
        const std::optional<std::string> message = fleet_.link().receive(fleet_.leader_of(host), 0);
        if (!message) break;
        bulletins[host] = Reader(*message).get<Bulletin>();
      }
      tally.add_host(bulletins[host].tally);
    }
    return tally;
  };
  bool stopping = false;
  const Tally own = own_.train(segment, [&](const Tally& own_so_far) {
    const Tally so_far = total(own_so_far);
    if ((watch(so_far) || so_far.stopped) && !std::exchange(stopping, true))
      tell_leaders(Writer().put(Order::kStop).bytes());
    return stopping;
  });
  for (std::size_t host = 1; host < fleet_.count(); ++host) {
    while (!bulletins[host].is_final)
      bulletins[host] = Reader(fleet_.receive(fleet_.leader_of(host), [&] { own_.check(); })).get<Bulletin>();
  }
  return total(own);
}

kernels::ConstMatrix FleetTeam::score() {
  tell_leaders(Writer().put(Order::kScore).bytes());
  const kernels::ConstMatrix own = own_.score();
  outputs_.assign(own.data, own.data + own.rows * own.columns);
  std::size_t width = own.columns;
  for (std::size_t host = 1; host < fleet_.count(); ++host) {
    const int rank = fleet_.leader_of(host);
    const std::string message = fleet_.receive(rank, [&] { own_.check(); });
    Reader items(message);
    const auto theirs = items.get<std::size_t>();
    if (theirs == 0) continue;
    if (width != 0 && theirs != width)
      throw WorkerError(rank, fmt::format("the model's output has another shape on rank {}.", rank));
    width = theirs;
    const std::span<const float> values = items.array<float>();
    outputs_.insert(outputs_.end(), values.begin(), values.end());
  }
  return {outputs_.data(), outputs_.size() / width, width, width};
}

std::vector<std::string> FleetTeam::remember(std::uint64_t steps_taken) {
  tell_leaders(Writer().put(Order::kMark).put(steps_taken).bytes());
  return own_.remember(steps_taken);
}

void FleetTeam::call_for_rows(Reading reading) { tell_leaders(Writer().put(Order::kSendRows).put(reading).bytes()); }

void FleetTeam::dismiss() { tell_leaders(Writer().put(Order::kDismiss).bytes()); }

void FleetTeam::follow(const Fleet& fleet, LocalTeam& own, Keeper& keeper) {
  Link& link = fleet.link();
  while (true) {
    const std::string message = fleet.receive(0, [&] {
      own.check();
      keeper.check();
    });
    Reader items(message);
    const auto order = items.get<Order>();
    if (order == Order::kDismiss) return;
    if (order == Order::kMark) {
      const auto steps = items.get<std::uint64_t>();
      keeper.join_mark(steps, own.remember(steps));
    } else if (order == Order::kSendRows) {
      keeper.join_checkpoint(items.get<Reading>());
    } else if (order == Order::kScore) {
      const kernels::ConstMatrix outputs = own.score();
      link.send(
          0, Writer().put(outputs.columns).put_array(std::span(outputs.data, outputs.rows * outputs.columns)).bytes());
    } else if (order == Order::kTrain) {
      const Tally tally = own.train(items.get<Segment>(), [&](const Tally& so_far) {
        link.send(0, Writer().put(Bulletin{so_far, false}).bytes());
        // Until this segment's final bulletin, the only order can be to stop.
        return link.receive(0, 0).has_value();
      });
      link.send(0, Writer().put(Bulletin{tally, true}).bytes());
    }
  }
}

}  // namespace shoal

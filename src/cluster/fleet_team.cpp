#include "cluster/fleet_team.h"

#include <fmt/format.h>

#include "base/clock.h"
#include "base/wire.h"

namespace shoal {
namespace {

enum class Order : std::uint8_t { kTrain, kStop, kScore, kMark, kSendRows, kDismiss, kSendHistogram, kSendTimes };

/// A host's word on a segment. It sends these until one is final.
struct Bulletin {
  Tally tally;
  bool is_final = false;
};

std::string pack(const Scored& scored) {
  const kernels::ConstMatrix& outputs = scored.outputs;
  Writer message;
  message.put(scored.has_more).put(outputs.columns).put_array(scored.labels).put_array(scored.groups);
  message.put_array(scored.weights);
  return message.put_array(std::span(outputs.data, outputs.rows * outputs.columns)).take();
}

/// It borrows from the message.
Scored unpack(std::string_view message, std::size_t host) {
  Reader items(message);
  const bool has_more = items.flag();
  const auto width = items.get<std::size_t>();
  const std::span<const float> labels = items.array<float>();
  const std::span<const std::uint64_t> groups = items.array<std::uint64_t>();
  const std::span<const float> weights = items.array<float>();
  const kernels::ConstMatrix outputs{items.array<float>(labels.size() * width).data(), labels.size(), width, width};
  return {outputs, labels, groups, weights, has_more, host};
}

}  // namespace

std::string FleetTeam::answer_of(std::size_t host) const {
  return fleet_.receive(fleet_.leader_of(host), [&] { own_.check(); });
}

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
    while (!bulletins[host].is_final) bulletins[host] = Reader(answer_of(host)).get<Bulletin>();
  }
  return total(own);
}

Histogram FleetTeam::progressive() {
  tell_leaders(Writer().put(Order::kSendHistogram).bytes());
  Histogram all = own_.progressive();
  for (std::size_t host = 1; host < fleet_.count(); ++host) all.add(Reader(answer_of(host)).get<Histogram>());
  return all;
}

std::vector<LaneTime> FleetTeam::take_times() {
  tell_leaders(Writer().put(Order::kSendTimes).put(now()).bytes());
  std::vector<LaneTime> all = own_.take_times();
  for (std::size_t host = 1; host < fleet_.count(); ++host) {
    const std::string message = answer_of(host);
    for (Reader items(message); !items.rest().empty();) all.push_back(LaneTime::read(items));
  }
  return all;
}

void FleetTeam::score(const std::function<void(const Scored&)>& use) {
  std::size_t width = 0;
  // A host that has no rows left still takes part, because the others may need its shards.
  for (auto [round, more] = std::pair(std::size_t{0}, true); std::exchange(more, false); ++round) {
    tell_leaders(Writer().put(Order::kScore).put(round).bytes());
    for (std::size_t host = 0; host < fleet_.count(); ++host) {
      const std::string message = host > 0 ? answer_of(host) : "";
      const Scored scored = host > 0 ? unpack(message, host) : own_.score_round(round);
      more |= scored.has_more;
      if (scored.labels.empty()) continue;
      if (const int rank = fleet_.leader_of(host); width != 0 && scored.outputs.columns != width)
        throw WorkerError(rank, fmt::format("the model's output has another shape on rank {}.", rank));
      width = scored.outputs.columns;
      use(scored);
    }
  }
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
      link.send(0, pack(own.score_round(items.get<std::size_t>())));
    } else if (order == Order::kSendHistogram) {
      link.send(0, Writer().put(own.progressive()).bytes());
    } else if (order == Order::kSendTimes) {
      const double ahead = items.get<double>() - now();
      Writer answer;
      for (LaneTime& time : own.take_times()) time.shift(ahead), time.write(answer);
      link.send(0, answer.bytes());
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

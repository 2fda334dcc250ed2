#include "train/profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/text.h"

namespace shoal {
namespace {

constexpr auto kExchange = static_cast<std::size_t>(Phase::kExchange);

double sum_of(const PhaseSeconds& seconds) { return std::accumulate(seconds.begin(), seconds.end(), 0.0); }

/// Returns the seconds outside the exchange. A straggler's peers wait in the exchange, so only the rest tells them
/// apart.
double own_part_of(const PhaseSeconds& seconds) { return sum_of(seconds) - seconds[kExchange]; }

Json by_name(const PhaseSeconds& seconds) {
  Json json = Json::object();
  for (std::size_t phase = 0; phase < seconds.size(); ++phase) json[kPhaseNames[phase]] = seconds[phase];
  return json;
}

const char* greatest_of(const PhaseSeconds& seconds) {
  return kPhaseNames[static_cast<std::size_t>(std::ranges::max_element(seconds) - seconds.begin())];
}

/// A worker that is much slower than the others: by what factor, and in which phase it loses most.
struct Straggler {
  int rank;
  double factor;
  const char* phase;
};

/// Finds a straggler, given each worker's seconds for an equal amount of work.
std::optional<Straggler> find_straggler(std::vector<std::pair<int, PhaseSeconds>> workers) {
  constexpr double kLeastFactor = 1.4;
  constexpr double kLeastShare = 0.15;
  if (workers.size() < 2) return std::nullopt;
  std::ranges::sort(workers, {}, [](const auto& worker) { return own_part_of(worker.second); });
  const auto& [rank, slowest] = workers.back();
  const PhaseSeconds& usual = workers[(workers.size() - 1) / 2].second;
  const double own = own_part_of(slowest);
  if (own <= kLeastFactor * own_part_of(usual) || own - own_part_of(usual) < kLeastShare * sum_of(slowest))
    return std::nullopt;
  PhaseSeconds excess{};
  std::ranges::transform(slowest, usual, excess.begin(), std::minus());
  excess[kExchange] = 0;
  return Straggler{rank, own / own_part_of(usual), greatest_of(excess)};
}

std::string meaning_of(const std::string& phase) {
  static const std::map<std::string, std::string> meanings = {{"data", "waiting for data"},
                                                              {"lookup", "looking up table rows"},
                                                              {"forward", "the forward pass"},
                                                              {"backward", "the backward pass"},
                                                              {"exchange", "the exchange between workers"},
                                                              {"update", "updating the weights"}};
  return meanings.contains(phase) ? meanings.at(phase) : "other code, such as callbacks";
}

double total_of(const Json& seconds) {
  return std::accumulate(seconds.begin(), seconds.end(), 0.0,
                         [](double sum, const Json& each) { return sum + each.get<double>(); });
}

}  // namespace

void ReplicaProfile::write(Writer& message) const {
  message.put(rank).put(thread).put(threads).put(rows).put(loss).put(times.seconds);
  message.put_array(times.switches).put_array(trace);
}

ReplicaProfile ReplicaProfile::read(Reader& message) {
  return {message.get<int>(),         message.get<int>(),
          message.get<int>(),         message.get<std::uint64_t>(),
          message.get<double>(),      {message.get<PhaseSeconds>(), message.vector<Stopwatch::Switch>()},
          std::string(message.text())};
}

void ReplicaProfile::shift(double seconds) {
  for (Stopwatch::Switch& each : times.switches) each.at += seconds;
}

void Profile::add(ReplicaProfile time) {
  for (Workers* workers : {&total_, &interval_}) {
    Worker& worker = (*workers)[time.rank];
    worker.rows += time.rows;
    worker.loss += time.loss;
    for (std::size_t phase = 0; phase < worker.seconds.size(); ++phase)
      worker.seconds[phase] += time.times.seconds[phase] / time.threads;
  }
  // This is enough to see each replica of a small run for long, and of a large one for some steps.
  constexpr std::size_t kMostSwitches = 200'000;
  std::vector<Stopwatch::Switch>& own = switches_[{time.rank, time.thread}];
  if (own.size() < kMostSwitches / switches_.size()) {
    own.insert(own.end(), time.times.switches.begin(), time.times.switches.end());
    if (!own.empty()) own.back().phase = Phase::kOff;
  }
  if (!time.trace.empty()) torch_traces_[time.rank] = std::move(time.trace);
}

Json Profile::take_interval() { return summary_of(std::exchange(interval_, {}), 0); }

Json Profile::to_json() const { return summary_of(total_, reading_); }

Json Profile::summary_of(const Workers& workers, double reading) {
  const bool all_have_rows = std::ranges::all_of(workers, [](const auto& each) { return each.second.rows > 0; });
  Json each_worker = Json::array();
  PhaseSeconds mean{};
  std::vector<std::pair<int, PhaseSeconds>> for_equal_work;
  for (const auto& [rank, worker] : workers) {
    const auto rows = static_cast<double>(worker.rows);
    PhaseSeconds seconds = worker.seconds;
    for (double& each : for_equal_work.emplace_back(rank, seconds).second) each /= all_have_rows ? rows : 1;
    seconds[static_cast<std::size_t>(Phase::kData)] += reading;
    for (std::size_t phase = 0; phase < mean.size(); ++phase)
      mean[phase] += seconds[phase] / static_cast<double>(workers.size());
    each_worker.push_back({{"rank", rank}, {"seconds", by_name(seconds)}});
    if (worker.rows > 0) each_worker.back().update({{"rows", worker.rows}, {"train_loss", worker.loss / rows}});
  }
  const std::optional<Straggler> straggler = find_straggler(std::move(for_equal_work));
  const bool is_reading = reading > sum_of(mean) / 2;
  return {{"bottleneck", straggler && !is_reading ? straggler->phase : greatest_of(mean)},
          {"straggler", straggler ? Json(straggler->rank) : Json()},
          {"straggler_factor", straggler ? Json(straggler->factor) : Json()},
          {"reading_seconds", reading},
          {"seconds", by_name(mean)},
          {"workers", each_worker}};
}

std::map<std::string, std::string> Profile::files() const {
  std::map<std::string, std::string> all = {{"trace.json", trace()}};
  for (const auto& [rank, text] : torch_traces_) all[fmt::format("rank-{}.0.pt.trace.json", rank)] = text;
  return all;
}

std::string Profile::trace() const {
  double start = INFINITY;
  for (const auto& [replica, switches] : switches_) start = switches.empty() ? start : std::min(start, switches[0].at);
  // Times are whole microseconds, so that no span reaches into the next.
  const auto time_of = [&](const Stopwatch::Switch& each) {
    return static_cast<std::int64_t>((each.at - start) * 1e6);
  };
  std::string text;
  const auto out = std::back_inserter(text);
  for (const auto& [replica, switches] : switches_) {
    const std::string place = fmt::format(R"("pid":{},"tid":{})", replica.first + 1, replica.second + 1);
    fmt::format_to(out, R"(,{{"ph":"M","name":"process_name",{},"args":{{"name":"worker {}"}}}})", place,
                   replica.first);
    fmt::format_to(out, R"(,{{"ph":"M","name":"thread_name",{},"args":{{"name":"thread {}"}}}})", place,
                   replica.second);
    for (std::size_t i = 0; i + 1 < switches.size(); ++i) {
      const auto [phase, at] = std::pair(static_cast<std::size_t>(switches[i].phase), time_of(switches[i]));
      if (const std::int64_t length = time_of(switches[i + 1]) - at; length > 0 && phase < kPhaseNames.size())
        fmt::format_to(out, ",\n{{\"ph\":\"X\",\"name\":\"{}\",{},\"ts\":{},\"dur\":{}}}", kPhaseNames[phase], place,
                       at, length);
    }
  }
  return fmt::format("{{\"traceEvents\":[{}]}}\n", std::string_view(text).substr(text.empty() ? 0 : 1));
}

std::string describe_bottleneck(const Json& profile) {
  const std::string phase = profile.at("bottleneck");
  const double total = total_of(profile.at("seconds"));
  const double reading = profile.at("reading_seconds");
  std::string text = fmt::format("The bottleneck is {}", meaning_of(phase));
  if (const Json& straggler = profile.at("straggler"); !straggler.is_null() && reading <= total / 2) {
    return fmt::format("{0} on worker {1}, a straggler: its own work takes {2:.1f} times as long as the others'.", text,
                       straggler.get<int>(), profile.at("straggler_factor").get<double>());
  }
  text += fmt::format(", with {:.0f}% of the time", 100 * profile.at("seconds").at(phase).get<double>() / total);
  if (phase == "data" && reading > 0)
    text += fmt::format(": reading took {} before the first step", format_duration(reading));
  if (profile.at("workers").size() < 2) return text + ".";
  return text + (profile.at("straggler").is_null()
                     ? ". No worker is a straggler."
                     : fmt::format(". Worker {} is a straggler.", profile.at("straggler").get<int>()));
}

std::string describe_profile(const Json& profile) {
  std::vector<std::vector<std::string>> rows = {{"worker", "seconds"}};
  rows[0].insert(rows[0].end(), kPhaseNames.begin(), kPhaseNames.end());
  const auto add_row = [&](const std::string& name, const Json& seconds) {
    rows.push_back({name, fmt::format("{:.2f}", total_of(seconds))});
    for (const Json& each : seconds)
      rows.back().push_back(fmt::format("{:.0f}%", 100 * each.get<double>() / total_of(seconds)));
  };
  for (const Json& worker : profile.at("workers")) add_row(worker.at("rank").dump(), worker.at("seconds"));
  if (profile.at("workers").size() > 1) add_row("mean", profile.at("seconds"));
  return aligned(rows) + describe_bottleneck(profile) + "\n";
}

}  // namespace shoal

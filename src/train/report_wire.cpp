#include "train/report_wire.h"

#include <tuple>

#include "base/wire.h"

namespace shoal {
namespace {

template <typename Report>
auto plain_members(Report& report) {
  return std::tie(report.train_rows, report.valid_rows, report.steps, report.workers, report.threads, report.restarts,
                  report.seconds, report.seconds_to_first_step, report.rows_per_second, report.stop_reason, report.best,
                  report.hosts, report.servers, report.dense_strategy, report.sparse_strategy, report.traffic,
                  report.staleness, report.resumed_at, report.skipped_rows, report.evictions, report.progressive);
}

}  // namespace

std::string pack(const TrainReport& report) {
  Writer message;
  std::apply([&](const auto&... member) { (message.put(member), ...); }, plain_members(report));
  return message.put_array(report.history).put_array(report.validations).put_array(report.resizes).take();
}

TrainReport unpack_report(const std::string& message) {
  TrainReport report;
  Reader items(message);
  std::apply([&]<typename... T>(T&... member) { ((member = items.get<T>()), ...); }, plain_members(report));
  report.history = items.vector<EpochRecord>();
  report.validations = items.vector<Validation>();
  report.resizes = items.vector<Resize>();
  return report;
}

}  // namespace shoal

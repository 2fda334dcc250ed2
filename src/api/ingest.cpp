#include "api/ingest.h"

#include <atomic>
#include <cmath>

#include "api/run.h"
#include "base/cancellation.h"
#include "base/checks.h"
#include "data/schema_inference.h"
#include "files/file_source.h"
#include "files/join_files.h"

namespace shoal {
namespace {

/// Records any number of waiting times in fixed memory, each to within a hundredth, and gives their quantiles.
class WaitHistogram {
 public:
  void add(double seconds) {
    ++counts_[std::min(static_cast<std::size_t>(std::log(std::max(seconds / kShortest, 1.0)) / kStep),
                       counts_.size() - 1)];
    ++count_;
    longest_ = std::max(longest_, seconds);
  }

  double quantile(double share) const {
    std::size_t bin = 0;
    for (std::uint64_t seen = counts_[0]; static_cast<double>(seen) < share * static_cast<double>(count_);
         seen += counts_[bin])
      ++bin;
    return std::min(kShortest * std::exp(static_cast<double>(bin + 1) * kStep), longest_);
  }

 private:
  static constexpr double kShortest = 1e-8;
  static constexpr double kStep = 0.01;

  std::vector<std::uint64_t> counts_ = std::vector<std::uint64_t>(3000);
  std::uint64_t count_ = 0;
  double longest_ = 0;
};

/// What one worker read in an ingest benchmark, and its median, 95th percentile and longest wait for a batch.
struct WorkerReads {
  int rank = 0;
  std::uint64_t epochs = 0;
  std::uint64_t batches = 0;
  std::uint64_t rows = 0;
  std::uint64_t bytes = 0;
  double seconds = 0;
  std::array<double, 3> waits{};
};

WorkerReads take_batches(const LocalRows& own, const LoopOptions& loop, std::size_t replica, std::size_t replicas,
                         int epochs, const std::function<bool(double seconds)>& stops) {
  WorkerReads reads;
  WaitHistogram waits;
  BatchSlice slice;
  const double began_at = now();
  const std::uint64_t batches = own.epoch_batches(loop);
  for (int epoch = 1; epoch <= epochs && reads.epochs + 1 == static_cast<std::uint64_t>(epoch) &&
                      (epoch == 1 || !stops(reads.seconds));
       ++epoch) {
    const std::unique_ptr<Batches> slices =
        divided_batches(own, loop, {.epoch = epoch, .batches = batches}, replica, replicas);
    std::uint64_t taken = 0;
    do {
      const double asked_at = now();
      slices->next(slice);
      reads.seconds = now() - began_at;
      waits.add(began_at + reads.seconds - asked_at);
      reads.rows += slice.rows.size();
      reads.bytes += slice.rows.size() * slice.rows.bytes() + slice.rows.list_keys.size() * sizeof(std::uint64_t);
    } while (++taken < batches && !stops(reads.seconds));
    reads.batches += taken;
    reads.epochs += taken / batches;
  }
  reads.waits = {waits.quantile(0.5), waits.quantile(0.95), waits.quantile(1)};
  return reads;
}

}  // namespace

void check(const IngestOptions& options) {
  if (options.seconds) require(*options.seconds > 0, "--seconds", "above 0", *options.seconds);
  if (options.prefetch_blocks)
    require(*options.prefetch_blocks >= 0, "--prefetch-blocks", "0 or more", *options.prefetch_blocks);
}

Json measure_ingest(const Run& run, const TrainingData& data, const IngestOptions& options, double prepared_in) {
  const Hosts& hosts = run.membership().hosts();
  const LoopOptions& loop = run.options().loop;
  LocalRows own = LocalRows::of(data);
  if (options.prefetch_blocks) own.blocks_ahead = static_cast<std::uint64_t>(*options.prefetch_blocks);
  std::vector<WorkerReads> all_reads(hosts.own_workers().size());
  CancellationToken cancellation(run.membership().context());
  std::atomic<std::size_t> busy = all_reads.size();
  run_on_threads(1 + all_reads.size(), [&](std::size_t thread) {
    for (; thread == 0 && busy > 0; std::this_thread::sleep_for(std::chrono::milliseconds(2)))
      cancellation.throw_if_stopped();
    if (thread == 0) return;
    const std::shared_ptr<void> leaving(nullptr, [&](void* /*nothing*/) { --busy; });
    const std::size_t worker = thread - 1;
    all_reads[worker] = take_batches(own, loop, options.splits ? worker : 0, options.splits ? all_reads.size() : 1,
                                     loop.epochs.value_or(options.seconds ? INT32_MAX - 1 : 1), [&](double seconds) {
                                       cancellation.throw_if_stopped();
                                       return seconds >= options.seconds.value_or(INFINITY);
                                     });
    all_reads[worker].rank = hosts.rank_of(hosts.own_workers().begin + worker);
  });

  const std::vector<double> read_times = hosts.join(std::vector{data.read_seconds});
  const double read_seconds = *std::max_element(read_times.begin(), read_times.end());
  Json workers = Json::array();
  for (const WorkerReads& reads : hosts.join(all_reads)) {
    const double rate = static_cast<double>(reads.rows) / reads.seconds;
    workers.push_back({{"rank", reads.rank},
                       {"epochs", reads.epochs},
                       {"batches", reads.batches},
                       {"rows", reads.rows},
                       {"bytes", reads.bytes},
                       {"seconds", reads.seconds},
                       {"rows_per_second", rate},
                       {"bytes_per_second", static_cast<double>(reads.bytes) / reads.seconds},
                       {"wait_median", reads.waits[0]},
                       {"wait_p95", reads.waits[1]},
                       {"wait_max", reads.waits[2]}});
  }
  return {{"rows", data.train_rows},
          {"skipped_rows", data.skipped_rows},
          {"on_disk", data.train.is_on_disk()},
          {"read_seconds", read_seconds},
          {"read_rows_per_second", static_cast<double>(data.train_rows + data.valid_rows) / read_seconds},
          {"seconds_to_first_batch", prepared_in},
          {"workers", workers}};
}

Json ingest_files(const TrainOptions& train, const IngestOptions& options, const Context& context) {
  check(options);
  const double began_at = now();
  TrainOptions all_rows = train;
  all_rows.valid_fraction = 0;
  Run run(all_rows, {.only_prepares = true}, context);
  const FileSource source(train.data, run.options().text, context.cancelled);
  const std::vector<JoinSource> tables = open_joins(train.columns.join, run.options().text, context.cancelled);
  const Schema schema = infer_schema(JoinedSource(source, tables, train.columns), train.columns);
  const TrainingData data = run.prepare({.train = source, .schema = schema, .needs_label = false, .tables = tables});
  return measure_ingest(run, data, options, now() - began_at);
}

std::string describe_ingest(const Json& report) {
  using Count = std::uint64_t;
  std::string text =
      fmt::format("read     {} in {:.2f} s, at {} rows/s\nready    after {:.2f} s, {}\n\n",
                  counted(report["rows"].get<Count>(), "row"), report["read_seconds"].get<double>(),
                  with_commas(report["read_rows_per_second"].get<Count>()),
                  report["seconds_to_first_batch"].get<double>(), report["on_disk"] ? "on disk" : "in memory");
  const auto add_line = [&](const auto&... cells) {
    text += fmt::format("{:>6} {:>7} {:>10} {:>9} {:>12} {:>11} {:>12} {:>10} {:>10}\n", cells...);
  };
  add_line("worker", "epochs", "batches", "read", "rows/s", "a second", "median wait", "95th", "longest");
  for (const Json& worker : report["workers"]) {
    const auto count = [&](const char* key) { return with_commas(worker[key].get<Count>()); };
    const auto wait = [&](const char* key) { return fmt::format("{:.3f} ms", 1000 * worker[key].get<double>()); };
    add_line(count("rank"), count("epochs"), count("batches"), in_bytes(worker["bytes"]), count("rows_per_second"),
             in_bytes(worker["bytes_per_second"]), wait("wait_median"), wait("wait_p95"), wait("wait_max"));
  }
  return text;
}

}  // namespace shoal

#include "train/device_learner.h"

#include "base/network.h"
#include "base/thread_pool.h"
#include "device/plugin.h"
#include "device/scorer.h"
#include "device/trainer.h"
#include "embedding/admission.h"

namespace shoal {
namespace {

using device::DeviceTrainer;

device::Peers peers_of(const Exchange& exchange, std::size_t replica, const AllGather* workers) {
  if (workers == nullptr) return {};
  const auto all_gather = [workers, replica](std::string_view message) {
    const std::vector<std::string_view> all = (*workers)(replica, message);
    return std::vector<std::string>(all.begin(), all.end());
  };
  const ReplicaGroup& group = exchange.group();
  const std::string address = group.hosts().count() == 1 ? "127.0.0.1" : exchange.access().address;
  return {group.number_of(replica), group.hosts().workers(), all_gather, interface_with(address).value_or("")};
}

/// Takes one worker's training steps and scores its validation rows on a GPU.
class DeviceLearner final : public Learner {
 public:
  DeviceLearner(Exchange& exchange, std::size_t replica, const FrozenModel& model, const LearnerSettings& settings,
                const DevicePlacement& placement)
      : group_(exchange.group()),
        replica_(replica),
        exchange_(exchange, replica),
        on_host_(exchange.host_copy()),
        has_average_(settings.has_average),
        steps_taken_(exchange.first_step()),
        model_(device::open_device(placement.number, placement.poll), model, *on_host_.optimizers, settings.precision,
               peers_of(exchange, replica, placement.workers)),
        trainer_(model_, {settings.precision, settings.seed, settings.logit_offset, settings.listwise,
                          settings.pointwise_weight, placement.usual_rows}),
        pool_(settings.threads),
        // The learner's own thread keeps a core for the launches.
        staged_(std::clamp<std::size_t>(settings.threads - 1, 1, kMostInputThreads) + DeviceTrainer::kDepth) {
    model_.dense.load(on_host_.layers);
    for (const GrowingTable* table : on_host_.tables) load(*table);
  }
  DeviceLearner(const DeviceLearner&) = delete;
  DeviceLearner& operator=(const DeviceLearner&) = delete;
  ~DeviceLearner() override { model_.device->disconnect(); }

  std::size_t input_threads() const override { return staged_.size() - DeviceTrainer::kDepth; }

  void stage(const Rows& rows, std::span<const std::uint32_t> places, std::uint64_t steps_taken) override {
    staged_[steps_taken % staged_.size()].fill(model_, rows, places, false);
  }

  double step(const Rows& rows, const StepInfo& info) override {
    group_.heartbeat(replica_);
    if (info.is_progressive && has_average_) scorer_.score(rows, info.steps_taken, info.scores);
    const double earlier_loss = trainer_.is_full() ? *trainer_.finish_step() : 0;
    float* outputs = has_average_ ? nullptr : info.scores;
    trainer_.begin_step(staged_[info.steps_taken % staged_.size()], {info.steps_taken, info.rate_factor},
                        info.batch_rows, outputs);
    if (outputs != nullptr) to_scores(model_.heads, {outputs, rows.size() * count_outputs(model_.heads)});
    steps_taken_ = info.steps_taken + 1;
    return earlier_loss;
  }

  std::optional<double> finish_step() override { return trainer_.finish_step(); }

  void synchronize() override {
    if (std::exchange(written_at_, steps_taken_) == steps_taken_) return;
    if (replica_ == 0) model_.dense.store(on_host_.layers);
    for (std::size_t i = 0; i < on_host_.tables.size(); ++i) {
      model_.tables[i].read_changes([&](const Page& page) { write_back(page, *on_host_.tables[i]); });
      exchange_.table(i).skip_to(steps_taken_);
    }
  }

  void score(const Rows& rows, Range range, const Outputs& outputs) override {
    constexpr std::size_t kRowsAtOnce = 8192;
    if (unscored_.size() == 0) {
      unscored_.reshape(rows.shape(), 0);
      scores_ = outputs.rows(range, count_outputs(model_.heads)).data;
    }
    unscored_.append(rows);
    if (unscored_.size() >= kRowsAtOnce) score_waiting_rows();
  }

  void end_scoring() override {
    // The others need this worker's shards until they have scored all their rows.
    while (score_waiting_rows()) group_.heartbeat(replica_);
  }

 private:
  static constexpr std::size_t kMostInputThreads = 12;

  Range own_shards() const { return {model_.peers.rank * pool_.size(), (model_.peers.rank + 1) * pool_.size()}; }

  void load(const GrowingTable& from) {
    const RowFormat& format = from.format();
    device::DeviceTable& table = model_.tables.emplace_back(*model_.device, format, from.options());
    table.reserve(device::Stream::kMain, from.rows(own_shards()));
    PageBuffer page;
    for (std::size_t shard = own_shards().begin; shard < own_shards().end; ++shard) {
      for (std::size_t place = 0; place < from.rows(shard); ++place) {
        const auto [key, row] = from.row(shard, place);
        format.read(row, page.append(key, format.values()));
        if (page.weights.size() < kPageValues && place + 1 < from.rows(shard)) continue;
        table.load(page.view());
        page.resize(0, 0);
        group_.heartbeat(replica_);
      }
    }
  }

  void write_back(const Page& page, GrowingTable& table) {
    constexpr std::size_t kAhead = 16;
    group_.heartbeat(replica_);
    const std::size_t values = table.format().values();
    pool_.run([&](std::size_t thread) {
      std::vector<std::size_t> own;
      for (std::size_t i = 0; i < page.keys.size(); ++i) {
        if (table.shard_of(page.keys[i]) == own_shards().begin + thread) own.push_back(i);
      }
      AdmissionPolicy admission;
      for (std::size_t i = 0; i < own.size(); ++i) {
        if (i + kAhead < own.size()) table.prefetch_slot(page.keys[own[i + kAhead]]);
        admission.put(table, page.keys[own[i]], page.weights.subspan(own[i] * values, values));
      }
    });
  }

  bool score_waiting_rows() {
    const bool any = scorer_.score(unscored_, steps_taken_, scores_);
    unscored_.resize(0);
    return any;
  }

  const ReplicaGroup& group_;
  std::size_t replica_;
  Exchange::Replica exchange_;
  Exchange::HostCopy on_host_;
  bool has_average_;
  std::uint64_t steps_taken_;
  std::uint64_t written_at_ = steps_taken_;  ///< The host's copy is as the model was after so many steps.
  device::DeviceModel model_;
  DeviceTrainer trainer_;
  device::DeviceScorer scorer_{model_};
  ThreadPool pool_;
  /// The steps take these in turn. There are enough for those under way and for one from each input thread.
  std::vector<device::StagedBatch> staged_;
  Rows unscored_;
  float* scores_ = nullptr;  ///< The scores of the unscored rows go here.
};

}  // namespace

std::unique_ptr<Learner> make_device_learner(Exchange& exchange, std::size_t replica, const FrozenModel& model,
                                             const LearnerSettings& settings, const DevicePlacement& placement) {
  return std::make_unique<DeviceLearner>(exchange, replica, model, settings, placement);
}

}  // namespace shoal

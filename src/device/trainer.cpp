#include "device/trainer.h"

#include "base/messages.h"
#include "shoal/error.h"

namespace shoal::device {

DeviceTrainer::DeviceTrainer(DeviceModel& model, const Settings& settings)
    : model_(model), device_(*model.device), settings_(settings), exchange_(model), largest_gradient_(device_, 1) {
  room_.include({settings.usual_rows});
  std::fill_n(results_.resize(device_, kDepth), kDepth, StepResult());
}

void DeviceTrainer::set_step_values(StagedBatch& batch, const UpdateContext& context, std::size_t batch_rows) {
  updates_.clear();
  const auto add_updates = [&](const OptimizerStack& stack) {
    for (std::size_t part = 0; part < stack.parts.size(); ++part) updates_.push_back(stack.step(part, context));
  };
  add_updates(model_.dense.stack());
  for (const DeviceTable& table : model_.tables) add_updates(table.format().stack());
  const std::optional<MovingAverage>& average = model_.dense.stack().average;
  batch.set_step(device_,
                 {context.steps_taken, static_cast<Index>(batch.size.rows), 1 / static_cast<float>(batch_rows),
                  average ? average->retained(context.steps_taken, context.steps_taken + 1) : 0},
                 updates_);
}

void DeviceTrainer::make_room(const StagedBatch& batch) {
  if (!room_.include(batch.size) && network_) return;
  device_.finish(Stream::kMain);
  for (StepBuffers& buffers : buffers_) {
    buffers.recording.reset();
    buffers.batch.emplace(model_, room_, batch, false);
  }
  network_.emplace(model_, room_, settings_.precision);
  output_gradients_.reserve(device_, room_.rows * count_outputs(model_.heads));
  losses_.reserve(device_, room_.rows);
  is_planned_ = false;
}

void DeviceTrainer::begin_step(StagedBatch& staged, const UpdateContext& context, std::size_t batch_rows,
                               float* outputs) {
  set_step_values(staged, context, batch_rows);
  make_room(staged);
  const std::size_t number = begun_++ % kDepth;
  DeviceBatch& batch = *buffers_[number].batch;
  const bool is_alone = model_.peers.count == 1;
  batch.upload(staged);
  if (is_alone) {
    for (std::size_t table = 0; table < model_.tables.size(); ++table) {
      model_.tables[table].find(Stream::kInput, batch.slots(table), true);
      batch.slots(table).resolve(Stream::kInput);
    }
    device_.follow(Stream::kMain, Stream::kInput);
  } else {
    exchange_.pull(batch, false);
  }
  if (outputs != nullptr)
    network_->download(network_->forward(batch, model_.dense.weights()), staged.size.rows, outputs);

  // The messages between workers have other sizes in each step, which a recording could not follow.
  const auto step = [&] { compute(batch, results_.data() + number); };
  if (std::exchange(is_planned_, true) && is_alone) {
    std::unique_ptr<Device::Recording>& recording = buffers_[number].recording;
    if (!recording) recording = device_.record(step);
    recording->launch();
  } else {
    step();
  }
  device_.mark(Stream::kMain, number);
}

std::optional<double> DeviceTrainer::finish_step() {
  if (finished_ == begun_) return std::nullopt;
  const std::size_t number = finished_++ % kDepth;
  device_.await(number);
  const StepResult& result = results_.data()[number];
  if (result.has_overflowed != 0 && std::isfinite(result.loss)) {
    throw DivergedError(
        format_message("the gradient of an embedding is no longer finite, or is over 250,000 times those of "
                       "the model's outputs, which a GPU cannot sum. Lower {--lr} or {--sparse-lr}."));
  }
  return result.loss;
}

void DeviceTrainer::compute(DeviceBatch& batch, StepResult* result) {
  const Tensor outputs =
      network_->forward(batch, model_.dense.weights(), Random(settings_.seed, shoal::Stream::kDropout));
  const Tensor gradients = add_losses(batch, outputs);
  Pass& pass = network_->pass();
  pass.begin_backward({largest_gradient_.data(), result});
  pass.launcher().launch_at_next_fork(SumLosses{batch.step(), losses_.data(), largest_gradient_.data(), result});
  network_->backward(gradients);
  update(batch);
}

Tensor DeviceTrainer::add_losses(const DeviceBatch& batch, const Tensor& outputs) {
  using Kind = PointwiseLoss::Kind;
  Launcher& launcher = network_->pass().launcher();
  const Heads& heads = model_.heads;
  const Tensor gradients = Tensor::of(output_gradients_.data(), outputs.columns, outputs.columns);
  for (std::size_t i = 0; i < heads.size(); ++i) {
    const Head& head = heads[i];
    const bool ranks = settings_.listwise && head.task != Task::kMulticlass;
    const auto tensors_with = [&](double loss_weight, float gradient_weight) {
      return HeadTensors{outputs.slice(head.first, head.width),
                         gradients.slice(head.first, head.width),
                         batch.labels() + i,
                         batch.weights(),
                         batch.step(),
                         losses_.data(),
                         static_cast<Index>(heads.size()),
                         head.platt_scaling.slope,
                         head.platt_scaling.shift + settings_.logit_offset,
                         static_cast<float>(loss_factor(heads, i) * loss_weight),
                         head.weight * gradient_weight,
                         head.mean,
                         head.scale};
    };
    const float weight = ranks ? settings_.pointwise_weight : 1;
    const Kind kind = head.task == Task::kMulticlass   ? Kind::kSoftmax
                      : head.task == Task::kRegression ? Kind::kSquared
                                                       : Kind::kLogistic;
    launcher.add(PointwiseLoss{tensors_with(weight, weight), kind, i == 0});
    if (!ranks) continue;
    // A regression is ranked on the standardized scale, but its loss is given on the label's own.
    launcher.flush().launch(Stream::kMain, room_.rows,
                            ListwiseLoss{tensors_with(double{head.scale} * head.scale, 1), batch.groups()});
  }
  return gradients;
}

void DeviceTrainer::update(DeviceBatch& batch) {
  Pass& pass = network_->pass();
  const bool is_alone = model_.peers.count == 1;
  // A single worker updates the dense parameters beside the tables.
  if (is_alone) model_.dense.update(Stream::kProducts, batch.step());
  std::size_t first_update = model_.dense.stack().parts.size();
  for (std::size_t table = 0; table < model_.tables.size(); ++table) {
    using Sums = std::pair<const KeySlots&, std::int64_t*>;
    const auto [keys, sums] =
        is_alone ? Sums(batch.slots(table), pass.row_sums(table)) : exchange_.push(batch, table, pass.row_sums(table));
    model_.tables[table].update(keys, sums, pass.fixed_point(), batch.step(), first_update);
    first_update += model_.tables[table].format().stack().parts.size();
  }
  device_.follow(Stream::kMain, Stream::kProducts);
  if (is_alone) return;
  const Tensor gradients = model_.dense.gradients();
  model_.all_reduce(Reduction::kFloatSum, gradients.data, gradients.columns);
  model_.dense.update(Stream::kMain, batch.step());
}

}  // namespace shoal::device

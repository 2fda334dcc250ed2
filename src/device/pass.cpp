#include "device/pass.h"

namespace shoal::device {
namespace {

constexpr std::size_t kProductAlignment = 8;

}  // namespace

bool is_product(const Graph& graph, const Node& node) {
  return node.as<op::Linear>() != nullptr && node.width >= kProductAlignment && graph.nodes()[node.inputs[0]].width > 0;
}

Pass::Pass(DeviceModel& model, BatchSize room, Precision precision)
    : model_(model),
      room_(std::move(room)),
      precision_(precision),
      launcher_(*model.device, room_.rows),
      is_bf16_(model.plan.blocks().size()),
      written_(model.plan),
      row_sums_(model.tables.size()) {
  for (const ExecutionPlan::Stage& stage : model.plan.stages()) {
    const Node& node = model.graph().nodes()[stage.node];
    if (precision != Precision::kBf16 || !is_product(model.graph(), node)) continue;
    for (const std::size_t tensor : {node.inputs[0], stage.output}) {
      if (const std::size_t block = model.plan.tensor(tensor).block; block != ExecutionPlan::kDenseBlock)
        is_bf16_[block] = true;
    }
  }
}

Tensor Pass::shape_of(std::optional<std::size_t> list, std::size_t columns, bool is_bf16) const {
  const std::size_t stride = columns <= 1 && !is_bf16 ? 1 : round_up(columns, kLineValues);
  return {nullptr, list ? batch_->starts(*list) : nullptr, static_cast<Index>(columns), static_cast<Index>(stride),
          is_bf16};
}

void Pass::allocate(std::vector<DeviceArray<std::byte>>& blocks) const {
  for (std::size_t i = blocks.size(); i < is_bf16_.size(); ++i) {
    const ExecutionPlan::Block& block = model_.plan.blocks()[i];
    const Tensor shape = shape_of(block.list, block.width, is_bf16_[i]);
    blocks.emplace_back(*model_.device,
                        (block.list ? room_.lines[*block.list] : room_.rows) * shape.stride * shape.value_bytes());
  }
}

void Pass::begin_forward(DeviceBatch& batch, const Tensor& weights, std::optional<Random> noise) {
  batch_ = &batch;
  weights_ = weights;
  noise_ = noise;
  launcher_.begin(batch.step());
  allocate(values_);
}

void Pass::begin_backward(const FixedPoint& fixed_point) {
  fixed_point_ = fixed_point;
  has_unit_ = false;
  written_.reset();
  allocate(gradients_);
}

Tensor Pass::view(std::size_t node, const std::vector<DeviceArray<std::byte>>& blocks) const {
  const ExecutionPlan::Tensor& place = model_.plan.tensor(node);
  const std::size_t width = model_.graph().nodes()[node].width;
  if (place.block == ExecutionPlan::kDenseBlock) return batch_->dense().slice(place.first, width);
  const ExecutionPlan::Block& block = model_.plan.blocks()[place.block];
  Tensor whole = shape_of(block.list, block.width, is_bf16_[place.block]);
  whole.data = blocks[place.block].data();
  return whole.slice(place.first, width);
}

std::optional<Tensor> Pass::padded_value(std::size_t node) const {
  const ExecutionPlan::Tensor& place = model_.plan.tensor(node);
  if (place.block == ExecutionPlan::kDenseBlock) return std::nullopt;
  Tensor padded = value(node);
  if (place.first + padded.columns == model_.plan.blocks()[place.block].width)
    padded.columns = static_cast<Index>(round_up(padded.columns, kProductAlignment));
  return padded.is_aligned(kProductAlignment) ? std::optional(padded) : std::nullopt;
}

auto Pass::clearing(std::size_t node) {
  return [this, node](Range columns) {
    launcher_.add(MultiplyAdd::clear(view(node, gradients_).slice(columns.begin, columns.size())));
  };
}

Tensor Pass::gradient(std::size_t node) {
  written_.complete(node, clearing(node));
  return view(node, gradients_);
}

Pass::GradientTarget Pass::gradient_target(std::size_t node, std::size_t columns) {
  const bool adds = written_.claim(node, columns, clearing(node));
  return {view(node, gradients_).slice(0, columns), adds};
}

void Pass::pass_gradient(const Tensor& gradient, std::size_t node) {
  if (gradient_columns(node) == 0) return;
  const auto [out, adds] = gradient_target(node, gradient_columns(node));
  if (out.data != gradient.data) launcher_.add(MultiplyAdd::copy(gradient.slice(0, out.columns), adds, out));
}

std::int64_t* Pass::row_sums(std::size_t table) {
  return row_sums_[table].reserve(*model_.device, batch_->slots(table).all_slots() * model_.graph().table_width(table));
}

const FixedPoint& Pass::fixed_point() {
  if (std::exchange(has_unit_, true)) return fixed_point_;
  launcher_.await_sums();
  // The workers add up each other's sums, so all must have one unit.
  model_.all_reduce(Reduction::kFloatMax, const_cast<float*>(fixed_point_.largest_gradient), 1);
  return fixed_point_;
}

Tensor Pass::scratch_tensor(const Node& node, int number, std::size_t columns, bool is_bf16) {
  Tensor tensor = shape_of(node.list, columns, is_bf16);
  tensor.data = scratch<std::byte>(node, number, std::size_t{lines(node)} * tensor.stride * tensor.value_bytes());
  return tensor;
}

}  // namespace shoal::device

#include "device/dense_parameters.h"

#include "optim/dense_slice.h"

namespace shoal::device {
namespace {

/// The squares of the gradients are first summed in so many parts.
constexpr Index kSquareSums = 1024;

}  // namespace

DenseParameters::DenseParameters(Device& device, const ParameterLayout& layout, OptimizerStack stack, bool keeps_bf16)
    : device_(device), layout_(layout), stack_(std::move(stack)), squares_(device, kSquareSums + 1) {
  std::vector<WeightBlock> blocks;
  for (const Parameter& parameter : layout.parameters()) {
    const std::size_t lines = parameter.shape.size() == 2 ? parameter.shape[0] : 1;
    const std::size_t stride = round_up(parameter.size / lines, WeightBlock::kSize);
    const WeightBlock block{static_cast<Index>(places_.size()), parameter.kind == Parameter::Kind::kRunningStatistic};
    places_.push_back({size_, lines, parameter.size / lines, stride});
    size_ += lines * stride;
    blocks.resize(size_ / WeightBlock::kSize, block);
  }
  blocks_ = DeviceArray<WeightBlock>::copy_of(device, blocks);
  values_ = {device, size_ * DenseSlice::vectors(stack_)};
  gradients_ = {device, size_};
  if (keeps_bf16) rounded_ = {device, size_};
}

template <typename Use>
void DenseParameters::for_each_line(const Use& use) const {
  for (std::size_t vector = 0; vector < DenseSlice::vectors(stack_); ++vector) {
    for (std::size_t i = 0; i < places_.size(); ++i) {
      const auto [offset, lines, columns, stride] = places_[i];
      for (std::size_t line = 0; line < lines; ++line)
        use(vector * layout_.size() + layout_.parameters()[i].offset + line * columns,
            vector * size_ + offset + line * stride, columns);
    }
  }
}

void DenseParameters::load(std::span<const float> values) {
  float* padded = on_host_.resize(device_, values_.size());
  std::fill_n(padded, values_.size(), 0.0F);
  for_each_line([&](std::size_t from, std::size_t to, std::size_t count) {
    std::copy_n(values.data() + from, count, padded + to);
  });
  on_host_.upload(device_, Stream::kMain, values_);
  device_.launch(Stream::kMain, rounded_.size(), CopyWeights{values_.data(), nullptr, rounded()});
  device_.finish(Stream::kMain);
}

void DenseParameters::store(std::span<float> values) {
  const float* padded = on_host_.download(device_, Stream::kMain, values_.data(), values_.size()).data();
  for_each_line([&](std::size_t to, std::size_t from, std::size_t count) {
    std::copy_n(padded + from, count, values.data() + to);
  });
}

Tensor DenseParameters::average() {
  if (!stack_.average) return weights();
  const Tensor out = Tensor::of(average_.reserve(device_, size_), size_, 0);
  device_.launch(Stream::kMain, size_, CopyWeights{values_.data(), offsets(), out});
  return out;
}

Tensor DenseParameters::part_of(const Tensor& all, std::size_t parameter) const {
  const Place& place = places_[parameter];
  Tensor part = all.slice(place.offset, place.columns);
  part.stride = static_cast<Index>(place.stride);
  return part;
}

void DenseParameters::update(Stream stream, const StepValues* step) {
  float* all_squares = stack_.clip.norm ? squares_.data() + kSquareSums : nullptr;
  if (all_squares != nullptr) {
    device_.launch(
        stream, kSquareSums,
        SumSquares{gradients_.data(), blocks_.data(), squares_.data(), static_cast<Index>(size_), kSquareSums});
    device_.launch(stream, 1, SumSquares{squares_.data(), nullptr, all_squares, kSquareSums, 1});
  }
  device_.launch(stream, size_,
                 UpdateDense{step, blocks_.data(), gradients_.data(), values_.data(), size_, offsets(), rounded_.data(),
                             all_squares, static_cast<float>(stack_.clip.norm.value_or(0))});
}

}  // namespace shoal::device

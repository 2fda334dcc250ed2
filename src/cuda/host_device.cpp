// The host build of the CUDA plug-in, for tests on a machine without a GPU. It runs the same kernels on the calling
// thread, item by item. Tests set SHOAL_HOST_DEVICES to the number of its devices, SHOAL_HOST_DEVICE_BYTES to their
// memory, and SHOAL_HOST_DEVICE_FACTOR to a factor by which its matrix products are wrong. With
// SHOAL_HOST_DEVICE_LANES=32, warps have all their lanes, which is far slower.

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <stdexcept>

#include "cuda/host_streams.h"
#include "cuda/host_warp.h"
#include "shoal/export.h"

namespace shoal::device {
namespace {

std::string environment(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): it only reads
  return value != nullptr ? value : otherwise;
}

/// Returns the values of a tensor as floats, without gaps between the lines.
std::vector<float> as_floats(const Tensor& tensor, Index lines, Index columns, bool is_transposed) {
  std::vector<float> values(std::size_t{lines} * columns);
  for (Index line = 0; line < lines; ++line) {
    for (Index column = 0; column < columns; ++column)
      values[std::size_t{line} * columns + column] = is_transposed ? tensor(column, line) : tensor(line, column);
  }
  return values;
}

void multiply_on_host(const Product& product, float error_factor) {
  const auto& [a, b, out, m, n, k, is_a_transposed, is_b_transposed, adds, allows_tf32, bias, has_relu] = product;
  const std::vector<float> left = as_floats(a, m, k, is_a_transposed);
  const std::vector<float> right = as_floats(b, k, n, is_b_transposed);
  const Tensor biases{const_cast<void*>(bias), nullptr, n, 0, out.is_bf16};
  std::vector<float> sums(n);
  for (Index line = 0; line < m; ++line) {
    for (Index column = 0; column < n; ++column) sums[column] = bias != nullptr ? biases(0, column) : 0;
    for (std::size_t i = 0; i < k; ++i) {
      const float factor = error_factor * left[std::size_t{line} * k + i];
      for (std::size_t column = 0; column < n; ++column) sums[column] += factor * right[i * n + column];
    }
    for (Index column = 0; column < n; ++column)
      out.put(line, column, has_relu ? std::max(sums[column], 0.0F) : sums[column], adds);
  }
}

/// The calls that give the streams a step's work. Like a CUDA graph, they keep the arguments that they were recorded
/// with.
struct Calls final : Device::Recording {
  void launch() override {
    for (const std::function<void()>& call : calls) call();
  }

  std::vector<std::function<void()>> calls;
};

/// A device in the host's memory.
class HostDevice final : public Device {
 public:
  Memory memory() const override { return {total_ - used_, total_}; }

  void* allocate(std::size_t bytes) override {
    if (recording_) throw std::logic_error("memory is allocated while a step is recorded");
    if (bytes > total_ - used_) return nullptr;
    void* memory = std::memset(operator new(bytes, kAlignment), 0, bytes);
    used_ += sizes_[memory] = bytes;
    return memory;
  }
  void free(void* memory) noexcept override {
    streams_.run_all();
    used_ -= sizes_.extract(memory).mapped();
    operator delete(memory, kAlignment);
  }
  void* allocate_pinned(std::size_t bytes) override {
    const std::scoped_lock lock(pinning_);
    return pinned_.emplace_back(bytes).data();
  }

  void copy(Stream stream, void* to, const void* from, std::size_t bytes) override {
    if (bytes > 0) add(stream, [=] { std::memcpy(to, from, bytes); });
  }
  void clear(Stream stream, void* memory, std::size_t bytes) override {
    if (bytes > 0) add(stream, [=] { std::memset(memory, 0, bytes); });
  }
  void launch(Stream stream, std::size_t items, const Kernel& kernel) override {
    add(stream, [this, items, kernel] { std::visit([&](const auto& own) { run(own, items); }, kernel); });
  }
  void multiply(Stream stream, const Product& product) override {
    add(stream, [this, product] { multiply_on_host(product, error_factor_); });
  }

  void follow(Stream stream, Stream other) override {
    record_or_call([this, stream, other] {
      streams_.add(stream, [this, point = streams_.end_of(other)] { streams_.run_to(point); });
      // Every other batch arrives as early as it can, which shows if it overwrites what a step still needs.
      if (other == Stream::kInput && ++batches_ % 2 == 0) finish(other);
    });
  }
  void mark(Stream stream, std::size_t event) override { events_.at(event) = streams_.end_of(stream); }
  void await(std::size_t event) override { streams_.run_to(events_.at(event)); }
  void finish(Stream stream) override {
    if (recording_) throw std::logic_error("the host waits while a step is recorded");
    streams_.run_to(streams_.end_of(stream));
  }

  std::unique_ptr<Recording> record(const std::function<void()>& step) override {
    recording_ = std::make_unique<Calls>();
    step();
    return std::move(recording_);
  }

  void connect(const Peers& peers) override { peers_ = peers; }
  void disconnect() noexcept override {}

  void all_reduce(Reduction reduction, void* values, std::size_t count) override {
    finish(Stream::kMain);
    if (reduction == Reduction::kDoubleSum) return reduce(std::span(static_cast<double*>(values), count), std::plus());
    const std::span floats(static_cast<float*>(values), count);
    reduction == Reduction::kFloatSum ? reduce(floats, std::plus()) : reduce(floats, std::ranges::max);
  }

  void all_to_all(std::span<const Bytes> outgoing, std::span<const Bytes> incoming) override {
    finish(Stream::kMain);
    for (std::size_t receiver = 0; receiver < peers_.count; ++receiver) {
      const std::vector<std::string> messages = all_gather(outgoing[receiver]);
      for (std::size_t sender = 0; receiver == peers_.rank && sender < messages.size(); ++sender) {
        if (messages[sender].size() != incoming[sender].size()) throw std::logic_error("the sizes of a message differ");
        std::ranges::copy(std::as_bytes(std::span(messages[sender])), incoming[sender].begin());
      }
    }
  }

 private:
  /// CUDA's allocations have this too. The choice of kernels depends on it.
  static constexpr std::align_val_t kAlignment{256};

  void record_or_call(std::function<void()> call) {
    recording_ ? recording_->calls.push_back(std::move(call)) : call();
  }
  void add(Stream stream, const std::function<void()>& work) {
    record_or_call([this, stream, work] { streams_.add(stream, work); });
  }

  template <typename T>
  void run(const T& kernel, std::size_t items) {
    // Going backwards shows up a kernel that relies on the order of its items.
    for (std::size_t item = items; item-- > 0;) {
      if constexpr (kTakesWarp<T>) {
        const auto body = [&](Warp warp) { kernel(static_cast<Index>(item), warp); };
        warp_ ? warp_->run(body) : body(Warp());
      } else {
        kernel(item);
      }
    }
  }

  template <typename T>
  std::vector<std::string> all_gather(std::span<T> values) const {
    return peers_.all_gather({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  }

  template <typename T, typename Combine>
  void reduce(std::span<T> values, const Combine& combine) const {
    const std::vector<std::string> messages = all_gather(values);
    std::ranges::fill(values, 0);
    std::vector<T> terms(values.size());
    for (const std::string& message : messages) {
      std::memcpy(terms.data(), message.data(), values.size_bytes());
      std::ranges::transform(values, terms, values.begin(), combine);
    }
  }

  std::uint64_t total_ = std::stoull(environment("SHOAL_HOST_DEVICE_BYTES", "4000000000"));
  float error_factor_ = std::stof(environment("SHOAL_HOST_DEVICE_FACTOR", "1"));
  std::uint64_t used_ = 0;
  std::map<void*, std::size_t> sizes_;
  std::mutex pinning_;
  std::deque<std::vector<std::byte>> pinned_;
  std::unique_ptr<Calls> recording_;
  Peers peers_;
  HostStreams streams_;
  std::array<HostStreams::Point, kEvents> events_{};
  std::size_t batches_ = 0;
  std::unique_ptr<HostWarp> warp_ =
      environment("SHOAL_HOST_DEVICE_LANES", "1") == "32" ? std::make_unique<HostWarp>() : nullptr;
};

std::vector<std::string> list_host_devices(std::string& cause) {
  cause = "SHOAL_HOST_DEVICES is 0";
  return {std::stoul(environment("SHOAL_HOST_DEVICES", "4")), "the host build of the CUDA kernels"};
}

std::unique_ptr<Device> open_host_device(const Device::Setup& /*setup*/) { return std::make_unique<HostDevice>(); }

}  // namespace
}  // namespace shoal::device

extern "C" SHOAL_API const shoal::device::Plugin shoal_device_plugin = {shoal::device::list_host_devices,
                                                                        shoal::device::open_host_device};

#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/kernels.h"
#include "shoal/options.h"

// This is the interface of the CUDA plug-in, which has only what a GPU alone can run. The engine decides what to
// launch.

namespace shoal::device {

/// The streams of a device. Work in one stream runs in order, and beside that of the others.
enum class Stream : std::uint8_t {
  kMain,
  kInput,     ///< It copies the next batches, and finds their table rows.
  kProducts,  ///< It computes the gradients of weight matrices, and updates the dense parameters.
  kSums,      ///< It sums the losses, and the gradients of the other dense parameters.
};
constexpr std::size_t kStreams = 4;

/// A product of matrices: out [m, n] = a [m, k] times b [k, n]. An operand may be stored transposed.
struct Product {
  Tensor a;
  Tensor b;
  Tensor out;
  Index m = 0;
  Index n = 0;
  Index k = 0;
  bool is_a_transposed = false;
  bool is_b_transposed = false;
  bool adds = false;
  bool allows_tf32 = false;
  const void* bias = nullptr;  ///< If this is set, it is added to each line. It has the type of `out`.
  bool has_relu = false;       ///< A ReLU follows the bias.
};

/// A run of bytes in a device's memory.
using Bytes = std::span<std::byte>;

enum class Reduction : std::uint8_t { kFloatSum, kDoubleSum, kFloatMax };

/// The workers whose devices train together.
struct Peers {
  std::size_t rank = 0;
  std::size_t count = 1;
  /// Gives every worker the message of each, through the host.
  std::function<std::vector<std::string>(std::string_view)> all_gather;
  std::string interface {};  ///< The workers reach each other through this network interface.
};

/// One GPU, as one worker uses it. Calls return before their work is done. Only `allocate_pinned` may be called by
/// several threads at once.
class Device {
 public:
  /// What the plug-in needs from the engine to open a device.
  struct Setup {
    std::size_t number = 0;
    void (*fail)(const std::string& cause) = nullptr;  ///< It throws the engine's error.
    std::function<void()> poll;                        ///< It is called during each wait, and throws to end that.
  };

  /// The launches of a step, which are started again with one call.
  class Recording {
   public:
    virtual ~Recording() = default;
    virtual void launch() = 0;
  };

  /// The free and the total bytes of a device's memory.
  struct Memory {
    std::uint64_t free = 0;
    std::uint64_t total = 0;
  };

  static constexpr std::size_t kEvents = 8;

  virtual ~Device() = default;

  virtual Memory memory() const = 0;
  /// Returns zeroed memory, or null if there is no room.
  virtual void* allocate(std::size_t bytes) = 0;
  virtual void free(void* memory) noexcept = 0;
  /// Returns host memory that the device can reach, and that lasts as long as this object does.
  virtual void* allocate_pinned(std::size_t bytes) = 0;

  /// Copies in any direction.
  virtual void copy(Stream stream, void* to, const void* from, std::size_t bytes) = 0;
  virtual void clear(Stream stream, void* memory, std::size_t bytes) = 0;
  virtual void launch(Stream stream, std::size_t items, const Kernel& kernel) = 0;
  virtual void multiply(Stream stream, const Product& product) = 0;

  /// Makes the later work of `stream` wait for what `other` has been given so far.
  virtual void follow(Stream stream, Stream other) = 0;
  /// Makes one of the `kEvents` events stand for what `stream` has been given so far.
  virtual void mark(Stream stream, std::size_t event) = 0;
  /// These return when the work of an event, or of a stream, is done.
  virtual void await(std::size_t event) = 0;
  virtual void finish(Stream stream) = 0;

  /// Records the work that `step` gives the main stream, and the streams that follow it, in place of doing it.
  virtual std::unique_ptr<Recording> record(const std::function<void()>& step) = 0;

  /// Joins the other workers' devices. All workers then make the next two calls in the same order, on the main stream.
  virtual void connect(const Peers& peers) = 0;
  virtual void all_reduce(Reduction reduction, void* values, std::size_t count) = 0;
  /// Sends bytes to each worker and receives some from each.
  virtual void all_to_all(std::span<const Bytes> outgoing, std::span<const Bytes> incoming) = 0;
  /// Ends any exchange that waits for a worker that is gone. Call it before freeing memory for good.
  virtual void disconnect() noexcept = 0;
};

/// What the plug-in exports, under the name `kPluginSymbol`.
struct Plugin {
  /// Returns the name of each visible device. If there is none, it sets `cause`.
  std::vector<std::string> (*list)(std::string& cause);
  std::unique_ptr<Device> (*open)(const Device::Setup& setup);
};
constexpr const char* kPluginSymbol = "shoal_device_plugin";

}  // namespace shoal::device

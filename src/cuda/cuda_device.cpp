// The CUDA plug-in: a `Device` on one of NVIDIA's GPUs.

#include <chrono>
#include <mutex>
#include <thread>

#include "cuda/collectives.h"
#include "cuda/launch.h"
#include "cuda/products.h"
#include "shoal/export.h"

namespace shoal::device {
namespace {

/// The launches of a step as a CUDA graph.
class CudaGraph final : public Device::Recording {
 public:
  CudaGraph(const Check& check, cudaGraph_t graph, cudaStream_t stream) : check_(check), stream_(stream) {
    const cudaError_t status = cudaGraphInstantiate(&launches_, graph, cudaGraphInstantiateFlagUseNodePriority);
    cudaGraphDestroy(graph);
    check_(status, "make a graph of the step");
  }
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;
  ~CudaGraph() override { cudaGraphExecDestroy(launches_); }

  void launch() override { check_(cudaGraphLaunch(launches_, stream_), "launch a step"); }

 private:
  Check check_;
  cudaStream_t stream_;
  cudaGraphExec_t launches_ = nullptr;
};

/// A GPU, through CUDA's runtime.
class CudaDevice final : public Device {
 public:
  explicit CudaDevice(const Setup& setup) : setup_(setup), check_(setup) {}
  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;

  ~CudaDevice() override {
    collectives_.reset();
    if (is_stuck()) {
      // NOLINTNEXTLINE(bugprone-unused-return-value): their workspaces cannot be freed
      for (std::unique_ptr<Products>& products : products_) static_cast<void>(products.release());
      return;
    }
    products_ = {};
    for (void* memory : pinned_) cudaFreeHost(memory);
    for (cudaEvent_t event : events_) {
      if (event != nullptr) cudaEventDestroy(event);
    }
    for (cudaStream_t stream : streams_) {
      if (stream != nullptr) cudaStreamDestroy(stream);
    }
    if (earlier_device_ > 0) cudaSetDevice(earlier_device_);
  }

  void start() {
    cudaGetDevice(&earlier_device_);
    select();
    int major = 0;
    check_(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, number()), "tell its kind");
    if (major < 8) check_.fail("be used", "Shoal needs compute capability 8.0 or later, as an A100 or an RTX 30 has");
    int lowest = 0;
    int highest = 0;
    check_(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "start");
    for (cudaStream_t& stream : streams_) {
      // All other work waits for that of the main stream.
      const int priority = &stream == &streams_[static_cast<std::size_t>(Stream::kMain)] ? highest : lowest;
      check_(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority), "start");
    }
    for (cudaEvent_t& event : events_) check_(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "start");
  }

  Memory memory() const override {
    Memory bytes;
    check_(cudaMemGetInfo(&bytes.free, &bytes.total), "tell its memory");
    return bytes;
  }

  void* allocate(std::size_t bytes) override {
    void* memory = nullptr;
    const cudaError_t status = cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation) return cudaGetLastError(), nullptr;
    check_(status, "allocate memory");
    check_(cudaMemsetAsync(memory, 0, bytes, streams_.back()), "clear memory");
    wait([this] { return cudaStreamQuery(streams_.back()); });
    return memory;
  }

  void free(void* memory) noexcept override {
    if (!is_stuck()) cudaFree(memory);
  }

  void* allocate_pinned(std::size_t bytes) override {
    select();
    void* memory = nullptr;
    check_(cudaMallocHost(&memory, bytes), "pin memory on the host");
    const std::scoped_lock lock(pinning_);
    return pinned_.emplace_back(memory);
  }

  void copy(Stream stream, void* to, const void* from, std::size_t bytes) override {
    if (bytes > 0) check_(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, of(stream)), "copy memory");
  }

  void clear(Stream stream, void* memory, std::size_t bytes) override {
    if (bytes > 0) check_(cudaMemsetAsync(memory, 0, bytes, of(stream)), "clear memory");
  }

  void launch(Stream stream, std::size_t items, const Kernel& kernel) override {
    if (items > 0) check_(launch_kernel(of(stream), items, kernel), "launch a kernel");
  }

  void multiply(Stream stream, const Product& product) override {
    std::unique_ptr<Products>& products = products_[static_cast<std::size_t>(stream)];
    if (!products) products = std::make_unique<Products>(check_, of(stream));
    products->multiply(product);
  }

  void follow(Stream stream, Stream other) override {
    mark(other, kEvents);
    check_(cudaStreamWaitEvent(of(stream), events_[kEvents]), "order its streams");
  }
  void mark(Stream stream, std::size_t event) override {
    check_(cudaEventRecord(events_[event], of(stream)), "record an event");
  }
  void await(std::size_t event) override {
    wait([&] { return cudaEventQuery(events_[event]); });
  }
  void finish(Stream stream) override {
    wait([&] { return cudaStreamQuery(of(stream)); });
  }

  std::unique_ptr<Recording> record(const std::function<void()>& step) override {
    // Other threads pin memory meanwhile, which the stricter modes forbid.
    check_(cudaStreamBeginCapture(of(Stream::kMain), cudaStreamCaptureModeRelaxed), "record a step");
    cudaGraph_t graph = nullptr;
    try {
      step();
    } catch (...) {
      if (cudaStreamEndCapture(of(Stream::kMain), &graph) == cudaSuccess) cudaGraphDestroy(graph);
      throw;
    }
    check_(cudaStreamEndCapture(of(Stream::kMain), &graph), "record a step");
    return std::make_unique<CudaGraph>(check_, graph, of(Stream::kMain));
  }

  void connect(const Peers& peers) override { collectives_ = connect_with_nccl(peers, setup_, of(Stream::kMain)); }
  void all_reduce(Reduction reduction, void* values, std::size_t count) override {
    collectives_->all_reduce(reduction, values, count);
  }
  void all_to_all(std::span<const Bytes> outgoing, std::span<const Bytes> incoming) override {
    collectives_->all_to_all(outgoing, incoming);
  }
  void disconnect() noexcept override { collectives_.reset(); }

 private:
  int number() const { return static_cast<int>(setup_.number); }
  /// Makes this the calling thread's device.
  void select() const { check_(cudaSetDevice(number()), "be opened"); }
  cudaStream_t of(Stream stream) const { return streams_[static_cast<std::size_t>(stream)]; }

  /// Asks until the work is done. CUDA's own waits could not be ended.
  template <typename Query>
  void wait(const Query& query) {
    is_waiting_ = true;
    cudaError_t status = cudaSuccess;
    while ((status = query()) == cudaErrorNotReady) {
      setup_.poll();
      std::this_thread::yield();
    }
    is_waiting_ = false;
    check_(status, "do its work");
  }

  /// Returns whether a wait was given up, and the work does not end soon after. Freeing memory would then never return.
  bool is_stuck() noexcept {
    const auto is_busy = [](cudaStream_t stream) { return cudaStreamQuery(stream) == cudaErrorNotReady; };
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
    while (is_waiting_ && !is_stuck_) {
      is_waiting_ = std::ranges::any_of(streams_, is_busy);
      is_stuck_ = is_waiting_ && std::chrono::steady_clock::now() > deadline;
    }
    return is_stuck_;
  }

  Setup setup_;
  Check check_;
  int earlier_device_ = 0;  ///< The calling thread, which may use CUDA itself, gets this device back.
  bool is_waiting_ = false;
  bool is_stuck_ = false;
  std::array<cudaStream_t, kStreams + 1> streams_{};  ///< The last clears new memory.
  std::array<cudaEvent_t, kEvents + 1> events_{};     ///< The last serves `follow`.
  std::array<std::unique_ptr<Products>, kStreams> products_;
  std::unique_ptr<Collectives> collectives_;
  std::mutex pinning_;
  std::vector<void*> pinned_;
};

std::string why_none(cudaError_t status) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "NVIDIA's driver is not installed";
  if (status == cudaErrorInsufficientDriver) {
    return "NVIDIA's driver is for CUDA " + std::to_string(driver / 1000) + ", but Shoal was built for CUDA " +
           std::to_string(CUDART_VERSION / 1000);
  }
  return describe(status);
}

std::vector<std::string> list_devices(std::string& cause) {
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  std::vector<std::string> names;
  for (int number = 0; number < count && status == cudaSuccess; ++number) {
    cudaDeviceProp properties{};
    status = cudaGetDeviceProperties(&properties, number);
    names.emplace_back(properties.name);
  }
  if (status == cudaSuccess) return names;
  cause = why_none(status);
  return {};
}

std::unique_ptr<Device> open_device(const Device::Setup& setup) {
  auto device = std::make_unique<CudaDevice>(setup);
  device->start();
  return device;
}

}  // namespace
}  // namespace shoal::device

extern "C" SHOAL_API const shoal::device::Plugin shoal_device_plugin = {shoal::device::list_devices,
                                                                        shoal::device::open_device};

#include "cuda/collectives.h"

#if __has_include(<nccl.h>)

#include <dlfcn.h>
#include <nccl.h>

#include <chrono>
#include <cstdlib>
#include <thread>

/// Finds one of NCCL's functions, with the type that its header gives it.
#define SHOAL_NCCL(name) reinterpret_cast<decltype(&(name))>(dlsym(library_, #name))

namespace shoal::device {
namespace {

/// Calls NCCL without blocking, so that the engine can end a wait for a worker that is gone.
class Nccl final : public Collectives {
 public:
  Nccl(void* library, const Device::Setup& setup, cudaStream_t stream)
      : library_(library), check_(setup), poll_(setup.poll), stream_(stream) {}
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  ~Nccl() override {
    if (communicator_ != nullptr) SHOAL_NCCL(ncclCommAbort)(communicator_);
  }

  void join(const Peers& peers) {
    // The user's own choice of interface stays.
    // NOLINTNEXTLINE(concurrency-mt-unsafe): NCCL takes this setting in no other way
    if (!peers.interface.empty()) setenv("NCCL_SOCKET_IFNAME", ("=" + peers.interface).c_str(), 0);
    ncclUniqueId id{};
    if (peers.rank == 0) complete(SHOAL_NCCL(ncclGetUniqueId)(&id));
    peers.all_gather({id.internal, sizeof id.internal})[0].copy(id.internal, sizeof id.internal);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    complete(SHOAL_NCCL(ncclCommInitRankConfig)(&communicator_, static_cast<int>(peers.count), id,
                                                static_cast<int>(peers.rank), &config));
  }

  void all_reduce(Reduction reduction, void* values, std::size_t count) override {
    complete(all_reduce_(values, values, count, reduction == Reduction::kDoubleSum ? ncclDouble : ncclFloat,
                         reduction == Reduction::kFloatMax ? ncclMax : ncclSum, communicator_, stream_));
  }

  void all_to_all(std::span<const Bytes> outgoing, std::span<const Bytes> incoming) override {
    check(start_group_());
    for (std::size_t peer = 0; peer < outgoing.size(); ++peer) {
      const auto rank = static_cast<int>(peer);
      if (const Bytes out = outgoing[peer]; !out.empty())
        check(send_(out.data(), out.size(), ncclChar, rank, communicator_, stream_));
      if (const Bytes in = incoming[peer]; !in.empty())
        check(receive_(in.data(), in.size(), ncclChar, rank, communicator_, stream_));
    }
    complete(end_group_());
  }

 private:
  void check(ncclResult_t result) const {
    if (result == ncclSuccess || result == ncclInProgress) return;
    // If another worker has died, the engine soon finds out and ends this wait, and the run can then recover.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
    while ((result == ncclRemoteError || result == ncclSystemError) && std::chrono::steady_clock::now() < deadline) {
      poll_();
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    check_.fail("reach the other GPUs", std::string(SHOAL_NCCL(ncclGetErrorString)(result)) + ", " +
                                            SHOAL_NCCL(ncclGetLastError)(communicator_));
  }

  /// Waits until a call has put its work into the stream.
  void complete(ncclResult_t result) const {
    while (result == ncclInProgress) {
      poll_();
      std::this_thread::yield();
      check(state_of_(communicator_, &result));
    }
    check(result);
  }

  void* library_;
  Check check_;
  std::function<void()> poll_;
  cudaStream_t stream_;
  ncclComm_t communicator_ = nullptr;
  decltype(&ncclAllReduce) all_reduce_ = SHOAL_NCCL(ncclAllReduce);
  decltype(&ncclGroupStart) start_group_ = SHOAL_NCCL(ncclGroupStart);
  decltype(&ncclGroupEnd) end_group_ = SHOAL_NCCL(ncclGroupEnd);
  decltype(&ncclSend) send_ = SHOAL_NCCL(ncclSend);
  decltype(&ncclRecv) receive_ = SHOAL_NCCL(ncclRecv);
  decltype(&ncclCommGetAsyncError) state_of_ = SHOAL_NCCL(ncclCommGetAsyncError);
};

}  // namespace

std::unique_ptr<Collectives> connect_with_nccl(const Peers& peers, const Device::Setup& setup, cudaStream_t stream) {
  void* library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the error for each thread
  if (library == nullptr) setup.fail(std::string("several GPUs need NCCL, which cannot be loaded: ") + dlerror() + ".");
  auto nccl = std::make_unique<Nccl>(library, setup, stream);
  nccl->join(peers);
  return nccl;
}

}  // namespace shoal::device

#else

namespace shoal::device {

std::unique_ptr<Collectives> connect_with_nccl(const Peers& /*peers*/, const Device::Setup& setup,
                                               cudaStream_t /*stream*/) {
  setup.fail("several GPUs need NCCL, whose header was missing when Shoal was built. Install it, and build again.");
  return nullptr;
}

}  // namespace shoal::device

#endif

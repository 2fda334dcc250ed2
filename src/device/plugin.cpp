#include "device/plugin.h"

#include <chrono>
#include <cstdlib>
#include <thread>

#include "base/arena.h"
#include "base/clock.h"
#include "base/messages.h"
#include "base/plugin.h"
#include "base/process.h"
#include "base/wire.h"
#include "device/device.h"

namespace shoal::device {
namespace {

[[noreturn]] void throw_no_gpu(const std::string& cause) {
  throw InputError(format_message("{--device} asks for a GPU, but there is none to use: {}.", cause));
}

const void* load_cuda_plugin(std::string& cause) {
  const char* named = std::getenv("SHOAL_CUDA_PLUGIN");  // NOLINT(concurrency-mt-unsafe): it only reads
  return load_plugin(named != nullptr ? named : "libshoal_cuda.so", kPluginSymbol, cause);
}

const Plugin& cuda_plugin() {
  std::string cause;
  const void* found = load_cuda_plugin(cause);
  if (found == nullptr) throw_no_gpu(cause + ". The CUDA plug-in is built wherever nvcc is found, and needs cuBLAS");
  return *static_cast<const Plugin*>(found);
}

std::vector<std::string> list_in_child(const Plugin& plugin, std::string& cause) {
  constexpr std::size_t kMostBytes = 1U << 16U;
  constexpr double kMostSeconds = 120;
  Arena arena(Arena::kSmallShare);
  const std::span<char> answer = arena.make_array<char>(kMostBytes);
  auto& has_answered = arena.make<std::atomic<bool>>();
  ChildProcess child(
      [&] {
        const std::vector<std::string> names = plugin.list(cause);
        Writer message;
        message.put_array(cause).put(names.size());
        for (const std::string& name : names) message.put_array(name);
        message.bytes().copy(answer.data(), answer.size());
        has_answered = true;
      },
      std::nullopt);
  for (const double deadline = now() + kMostSeconds; !has_answered && !child.ending() && now() < deadline;)
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  if (!has_answered) throw_no_gpu("the process that asked CUDA " + child.ending().value_or("got no answer"));
  Reader message({answer.data(), answer.size()});
  cause = message.text();
  std::vector<std::string> names(message.get<std::size_t>());
  for (std::string& name : names) name = message.text();
  return names;
}

}  // namespace

bool has_cuda_plugin() {
  std::string cause;
  return load_cuda_plugin(cause) != nullptr;
}

std::vector<std::string> visible_devices(bool in_child) {
  std::string cause;
  std::vector<std::string> names = in_child ? list_in_child(cuda_plugin(), cause) : std::vector<std::string>();
  // A child finds none if this process has already used a GPU, which a single worker can go on doing.
  if (names.empty()) names = cuda_plugin().list(cause);
  if (names.empty()) throw_no_gpu(cause);
  return names;
}

std::unique_ptr<Device> open_device(std::size_t number, std::function<void()> poll) {
  return cuda_plugin().open({number, [](const std::string& cause) { throw Error(cause); }, std::move(poll)});
}

}  // namespace shoal::device

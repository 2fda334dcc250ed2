#include "api/devices.h"

#include "base/messages.h"
#include "base/text.h"
#include "device/plugin.h"

namespace shoal {

void check_device_options(const TrainOptions& options) {
  if (!uses_gpus(options)) {
    if (options.precision != Precision::kTf32) return;
    throw InputError(format_message("{--precision} tf32 is for GPUs. Set {--device}, or choose fp32, bf16 or auto."));
  }
  const auto refuse_if = [](bool is_used, const char* flag, const std::string& value = "") {
    if (!is_used) return;
    throw InputError(format_message("{}{} works only on the CPU. Leave it out, or leave out {--device}.",
                                    Message::option(flag), value.empty() ? "" : " " + value));
  };
  const StrategyOptions& strategy = options.strategy;
  refuse_if(options.tables.admit_after > 1, "--admit-after");
  refuse_if(options.tables.cap.has_value(), "--table-cap");
  refuse_if(options.tables.fp16, "--table-precision", "fp16");
  refuse_if(options.loop.profile, "--profile");
  refuse_if(strategy.servers > 0, "--servers");
  if (const auto dense = strategy.dense) refuse_if(dense != Strategy::kAllReduce, "--dense-strategy", name_of(*dense));
  if (const auto sparse = strategy.sparse)
    refuse_if(sparse != Strategy::kSharded, "--sparse-strategy", name_of(*sparse));
}

Devices::Devices(const TrainOptions& options, const DeviceSetup& setup, const Membership& membership) {
  const ProcessGroup* ranks = membership.process_group();
  const auto workers = static_cast<std::size_t>(ranks != nullptr ? 1 : options.resources.workers);
  needs_forks = workers > 1;
  const std::vector<std::string> names = device::visible_devices(needs_forks || setup.may_fork);
  if (names.size() < workers) {
    throw InputError(format_message("{--workers} is {}, and each worker needs a GPU, but only {} visible.", workers,
                                    names.size() == 1 ? "one is" : fmt::format("{} are", names.size())));
  }
  // A launcher either shows each rank its own GPU, or all ranks all GPUs of their machine.
  first = setup.first.value_or(ranks != nullptr && names.size() > 1 ? ranks->local_rank() : 0);
  if (first >= names.size()) {
    throw InputError(fmt::format("each rank needs a GPU, but {} sees only {}, and shares its machine with {}.",
                                 ranks != nullptr ? fmt::format("rank {}", ranks->rank()) : "this process",
                                 names.size(), counted(first, "earlier rank")));
  }
  name = names[first];
}

}  // namespace shoal

#include "cluster/launch.h"

#include <charconv>
#include <cstdlib>

#include "base/checks.h"

namespace shoal {
namespace {

constexpr int kMostRanks = 4096;
constexpr int kLastPort = 65535;

/// Reads environment variables as text or as checked whole numbers.
class Variables {
 public:
  explicit Variables(const Launch::Environment& environment) : environment_(environment) {}

  std::string text(const char* name) const {
    const char* value = environment_(name);
    return value != nullptr ? value : "";
  }
  bool has(const char* name) const { return !text(name).empty(); }

  int number(const char* name, int least, int most) const {
    const std::string given = text(name);
    int value = 0;
    const auto [end, error] = std::from_chars(given.data(), given.data() + given.size(), value);
    const std::string variable = fmt::format("the environment variable {}", name);
    require(error == std::errc() && end == given.data() + given.size(), variable, "a whole number", in_quotes(given));
    require_between(variable, value, least, most);
    return value;
  }

 private:
  const Launch::Environment& environment_;
};

const char* variable_of_this_process(const char* name) {
  return std::getenv(name);  // NOLINT(concurrency-mt-unsafe): it only reads
}

const char* size_variable(const Variables& variables) {
  return variables.has("WORLD_SIZE") ? "WORLD_SIZE" : "SLURM_STEP_NUM_TASKS";
}

int rank_among(int ranks, const Variables& variables) {
  const bool has_slurms_rank = variables.has("SLURM_PROCID") && !(variables.has("WORLD_SIZE") && variables.has("RANK"));
  return variables.number(has_slurms_rank ? "SLURM_PROCID" : "RANK", 0, ranks - 1);
}

}  // namespace

std::optional<Launch> Launch::from(const Environment& environment) {
  const Variables variables(environment);
  // Slurm's tasks are often runs of their own, so they train together only if they were told where to meet.
  if (!variables.has("MASTER_ADDR")) return std::nullopt;
  const char* size = size_variable(variables);
  if (!variables.has(size)) return std::nullopt;
  Launch launch{.world_size = variables.number(size, 1, kMostRanks),
                .master = variables.text("MASTER_ADDR"),
                .secret = variables.text("SHOAL_SECRET")};
  if (launch.world_size == 1) return std::nullopt;

  launch.rank = rank_among(launch.world_size, variables);
  if (variables.has("SHOAL_PORT")) {
    launch.port = variables.number("SHOAL_PORT", 1, kLastPort);
  } else {
    // torchrun itself listens on MASTER_PORT.
    const int offset = variables.has("TORCHELASTIC_RUN_ID") ? 1 : 0;
    launch.port = variables.number("MASTER_PORT", 1, kLastPort - offset) + offset;
  }
  if (variables.text("LOCAL_WORLD_SIZE") == variables.text(size)) launch.master = "127.0.0.1";
  if (launch.secret.empty()) {
    throw InputError(
        fmt::format("this is rank {} of {}, but SHOAL_SECRET is not set. Set it to the same long random text for all "
                    "ranks, so that "
                    "nobody else can join. To train on its own instead, unset MASTER_ADDR.",
                    launch.rank, launch.world_size));
  }
  return launch;
}

std::optional<Launch> Launch::of_this_process() { return from(variable_of_this_process); }

Launch Launch::without_meeting() {
  const Environment environment = variable_of_this_process;
  const Variables variables(environment);
  if (!variables.has(size_variable(variables)))
    throw InputError("no launcher has given this process a rank. Start it with torchrun or srun, or name its part.");
  const int ranks = variables.number(size_variable(variables), 1, kMostRanks);
  return {.rank = rank_among(ranks, variables), .world_size = ranks};
}

}  // namespace shoal

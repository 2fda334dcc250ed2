#include "base/clock.h"
#include "python/bindings.h"
#include "report/page.h"
#include "train/profile.h"
#include "train/run_folder.h"

// These bindings make profiles and report pages. Records are passed as JSON.

namespace shoal::python {
namespace {

/// A Python context manager that counts the time inside its block toward one phase of the profile.
struct PhaseBlock {
  Phase phase;
  Phase earlier = Phase::kOff;
};

/// A Python context manager that profiles the thread on which it is entered.
struct StopwatchBlock {
  /// Returns the times as a message for `Profile.add`. They count from now.
  nb::bytes take(int rank, std::string trace) {
    ReplicaProfile time{.rank = rank, .times = stopwatch.take(), .trace = std::move(trace)};
    time.shift(-now());
    Writer message;
    time.write(message);
    return to_bytes(message.bytes());
  }

  Stopwatch stopwatch;
};

}  // namespace

void bind_profiles(nb::module_& module) {
  nb::enum_<Phase>(module, "Phase")
      .value("DATA", Phase::kData)
      .value("LOOKUP", Phase::kLookup)
      .value("FORWARD", Phase::kForward)
      .value("BACKWARD", Phase::kBackward)
      .value("EXCHANGE", Phase::kExchange)
      .value("UPDATE", Phase::kUpdate)
      .value("OTHER", Phase::kOther)
      .value("OFF", Phase::kOff);
  module.def("enter_phase", Stopwatch::enter, "phase"_a);
  constexpr const char* kExit = "def __exit__(self, *error: object) -> None";
  nb::class_<PhaseBlock>(module, "InPhase")
      .def(nb::init<Phase>(), "phase"_a)
      .def("__enter__", [](PhaseBlock& block) { block.earlier = Stopwatch::enter(block.phase); })
      .def(
          "__exit__", [](PhaseBlock& block, const nb::args& /*error*/) { Stopwatch::enter(block.earlier); },
          nb::sig(kExit));
  nb::class_<StopwatchBlock>(module, "Stopwatch")
      .def(nb::init())
      .def("__enter__",
           [](StopwatchBlock& own) { Stopwatch::install(&own.stopwatch), Stopwatch::enter(Phase::kOther); })
      .def(
          "__exit__", [](StopwatchBlock& /*own*/, const nb::args& /*error*/) { Stopwatch::install(nullptr); },
          nb::sig(kExit))
      .def("take", &StopwatchBlock::take, "rank"_a, "trace"_a);

  nb::class_<Profile>(module, "Profile")
      .def(nb::init())
      .def("is_empty", &Profile::is_empty)
      .def("add_reading", &Profile::add_reading, "seconds"_a)
      .def(
          "add",
          [](Profile& profile, const nb::bytes& times) {
            const std::string message(text_of(times));
            Reader items(message);
            ReplicaProfile time = ReplicaProfile::read(items);
            time.shift(now());
            profile.add(std::move(time));
          },
          "times"_a)
      .def("take_interval", [](Profile& profile) { return to_text(profile.take_interval()); })
      .def("to_json", [](const Profile& profile) { return to_text(profile.to_json()); })
      .def("files", &Profile::files);
  module.def(
      "describe_profile", [](std::string_view profile) { return describe_profile(Json::parse(profile)); }, "profile"_a);
  module.def(
      "save_activity",
      [](const std::string& folder, std::string_view activity, const std::map<std::string, std::string>& traces) {
        make_folder(folder, folder);
        save_activity(folder, Json::parse(activity), traces);
      },
      "folder"_a, "activity"_a, "traces"_a);
  module.def(
      "page_of_run", [](std::string_view run) { return page_of_run(Json::parse(run)); }, "run"_a);
}

}  // namespace shoal::python

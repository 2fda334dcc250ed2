#include "base/text.h"
#include "metrics/metric_keys.h"
#include "python/bindings.h"
#include "python/forks.h"
#include "report/page.h"
#include "tune/file_trials.h"
#include "tune/forked_trials.h"

// These bindings run hyperparameter searches, and say what the keys of records mean. Values and records are passed as
// JSON, and the GIL lets one thread at a time use a `Search`.

namespace shoal::python {
namespace {

/// Runs a search in forks. The Python object `trials` has the methods `needs`, `prepare` and `run`.
void run_forked_trials(Search& search, nb::handle trials, std::size_t cpus, double timeout, const Context& context) {
  TrialWork work{.hooks = python_fork_hooks(ChildCode::kPython, timeout)};
  work.needs = [trials](std::size_t trial) {
    const nb::gil_scoped_acquire gil;
    return nb::cast<TrialNeeds>(trials.attr("needs")(trial));
  };
  work.prepare = [trials](std::size_t trial) {
    const nb::gil_scoped_acquire gil;
    return nb::cast<std::string>(trials.attr("prepare")(trial));
  };
  work.run = [trials](const TrialShare& share, const TrialWork::Listener& listener) {
    const nb::gil_scoped_acquire gil;
    const auto listen = [&listener](std::size_t index, const std::string& record) {
      return listener(index, Json::parse(record));
    };
    return Json::parse(
        nb::cast<std::string>(trials.attr("run")(share.trial, share.cpus, nb::cpp_function(listen, WithoutGil()))));
  };
  const nb::gil_scoped_release release;
  run_forked(search, work, cpus, timeout, context);
}

/// Returns a record in which each of `keys` is defined.
Json record_with(const std::vector<std::string>& keys) {
  Json record = Json::object();
  for (const std::string& key : keys) record[key] = 0;
  return record;
}

}  // namespace

void bind_searches(nb::module_& module) {
  nb::enum_<Dimension::Kind>(module, "DimensionKind")
      .value("GRID", Dimension::Kind::kGrid)
      .value("CHOICE", Dimension::Kind::kChoice)
      .value("UNIFORM", Dimension::Kind::kUniform)
      .value("LOG_UNIFORM", Dimension::Kind::kLogUniform);
  nb::class_<SearchOptions>(module, "SearchOptions")
      .def(nb::init())
      .def(
          "add",
          [](SearchOptions& options, std::string name, Dimension::Kind kind, std::string_view values) {
            options.space.push_back({std::move(name), kind, Json::parse(values)});
          },
          "name"_a, "kind"_a, "values"_a)
      .def_rw("samples", &SearchOptions::samples)
      .def_rw("seed", &SearchOptions::seed)
      .def_rw("metric", &SearchOptions::metric)
      .def_rw("mode", &SearchOptions::mode)
      .def_rw("halving", &SearchOptions::halving)
      .def_rw("grace", &SearchOptions::grace)
      .def_rw("max_concurrent", &SearchOptions::max_concurrent)
      .def_rw("out", &SearchOptions::out)
      .def_rw("resume", &SearchOptions::resume)
      .def_rw("overwrite", &SearchOptions::overwrite)
      .def_rw("invocation", &SearchOptions::invocation)
      .def_rw("settings", &SearchOptions::settings);

  nb::class_<TrialNeeds>(module, "TrialNeeds")
      .def(nb::init<std::string, int, std::optional<int>, bool>(), "data"_a, "workers"_a, "threads"_a.none(),
           "uses_gpus"_a)
      .def_ro("data", &TrialNeeds::data);
  nb::class_<TrialShare>(module, "TrialShare")
      .def_ro("trial", &TrialShare::trial)
      .def_ro("cpus", &TrialShare::cpus)
      .def_prop_ro("gpus", [](const TrialShare& share) { return std::pair(share.gpus.begin, share.gpus.end); });
  nb::class_<TrialQueue>(module, "TrialQueue")
      .def(nb::init<const std::map<std::size_t, TrialNeeds>&>(), "needs"_a)
      .def_prop_ro("is_done", &TrialQueue::is_done)
      .def("admit", &TrialQueue::admit, "cpus"_a, "gpus"_a, "most_trials"_a)
      .def("release", &TrialQueue::release, "trial"_a);

  nb::class_<Search>(module, "Search")
      .def(nb::init<SearchOptions>(), "options"_a)
      .def("default_to_selected_metric", &Search::default_to_selected_metric, "trials"_a)
      .def("open", &Search::open)
      .def("close", &Search::close)
      .def("points",
           [](const Search& search) {
             std::vector<std::pair<std::string, std::vector<std::size_t>>> points;
             for (const Point& point : search.points()) points.emplace_back(to_text(point.params), point.picks);
             return points;
           })
      .def(
          "folder_of", [](const Search& search, std::size_t trial) { return search.folder_of(trial).string(); },
          "trial"_a)
      .def("unfinished", &Search::unfinished)
      .def("concurrency_for", &Search::concurrency_for, "cpus"_a)
      .def("begin", &Search::begin, "trial"_a)
      .def(
          "add_record",
          [](Search& search, std::size_t trial, std::size_t index, std::string_view record) {
            return search.add_record(trial, index, Json::parse(record));
          },
          "trial"_a, "index"_a, "record"_a)
      .def(
          "end",
          [](Search& search, std::size_t trial, std::string_view outcome, const Context& context) {
            search.end(trial, Json::parse(outcome), context);
          },
          "trial"_a, "outcome"_a, "context"_a)
      .def("run_forked", run_forked_trials, "trials"_a, "cpus"_a, "timeout"_a, "context"_a)
      .def("best_by", &Search::best_by, "metric"_a, "mode"_a)
      .def("to_json", [](const Search& search) { return to_text(search.to_json()); })
      .def("table", [](const Search& search) { return aligned(table_of_search(search.to_json())); })
      .def("page", [](const Search& search) {
        const Json all = search.to_json();
        return page_of_search(all, all["best"].is_null() ? Json() : read_run(search.folder_of(all["best"])));
      });
  module.def(
      "mode_for",
      [](std::string_view metric, const std::vector<std::string>& keys) {
        return mode_for(metric, labels_in(record_with(keys)));
      },
      "metric"_a, "keys"_a = std::vector<std::string>(), "`keys` are those of the record that has the metric.");
  module.def(
      "lesser_keys", [](const std::vector<std::string>& keys) { return lesser_keys(record_with(keys)); }, "keys"_a);
  module.def(
      "reserved_keys", [](std::string_view validation) { return reserved_keys(Json::parse(validation)); },
      "validation"_a);
  module.def(
      "outcome_of", [](std::string_view report) { return to_text(outcome_of(Json::parse(report))); }, "report"_a);
}

}  // namespace shoal::python

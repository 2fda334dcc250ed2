#include "api/ingest.h"
#include "api/run.h"
#include "device/plugin.h"
#include "graph/graph_json.h"
#include "python/forks.h"
#include "python/heads.h"
#include "python/trainable.h"
#include "strategy/module_exchange.h"
#include "train/report_json.h"

// These bindings join Python objects to the engine's loop. The objects are borrowed from the call that runs the loop,
// and touched only with the GIL.

namespace shoal::python {
namespace {

/// Passes the training loop's events to a Python `Observer`, and remembers whether that asked to stop.
class Events final : public Callback {
 public:
  explicit Events(nb::handle observer) : observer_(observer) {}

  Run::Hooks hooks(bool runs_users_code, double timeout) {
    Run::Hooks hooks{.callbacks = {this}};
    if (nb::cast<bool>(observer_.attr("wants_outputs"))) {
      hooks.on_outputs = [this](kernels::ConstMatrix outputs, std::span<const float> labels,
                                std::span<const float> weights, std::span<const std::uint64_t> groups) {
        const nb::gil_scoped_acquire gil;
        const auto copy_or_none = [](auto values) -> nb::object {
          if (values.empty()) return nb::none();
          return nb::cast(copy_array(values.data(), {values.size()}));
        };
        observer_.attr("on_outputs")(copy_matrix(outputs), copy_rows(labels, labels.size() / outputs.rows),
                                     copy_or_none(weights), copy_or_none(groups));
      };
    }
    if (nb::cast<bool>(observer_.attr("watches_steps"))) {
      hooks.after_step = [this](int rank, const StepInfo& info, double loss) {
        return in_worker(
            [&] { return nb::cast<bool>(observer_.attr("after_step")(rank, info.epoch, info.steps_taken + 1, loss)); });
      };
    }
    hooks.notes = [this] {
      const nb::gil_scoped_acquire gil;
      return nb::cast<std::string>(observer_.attr("notes")());
    };
    hooks.on_profile = [this](const Json& profile) {
      const nb::gil_scoped_acquire gil;
      observer_.attr("on_profile")(to_text(profile));
    };
    hooks.on_restored = [this](const Position& position) {
      const nb::gil_scoped_acquire gil;
      observer_.attr("on_restored")(to_text(position.to_json()));
    };
    hooks.interpreter = {.engine_hooks = python_fork_hooks(ChildCode::kEngine, timeout),
                         .keeps_first_worker = nb::cast<bool>(observer_.attr("keeps_first_worker"))};
    if (runs_users_code || hooks.after_step) hooks.interpreter->hooks = python_fork_hooks(ChildCode::kPython, timeout);
    return hooks;
  }

  void on_validation(const Validation& validation, bool is_best) override {
    const nb::gil_scoped_acquire gil;
    stop_ |= nb::cast<bool>(observer_.attr("on_validation")(to_text(to_json(validation)), is_best));
  }

  void on_epoch_end(const EpochRecord& record) override {
    const nb::gil_scoped_acquire gil;
    stop_ |= nb::cast<bool>(observer_.attr("on_epoch_end")(to_text(to_json(record))));
  }

  void on_publication(const Publication& publication) override {
    const nb::gil_scoped_acquire gil;
    stop_ |= nb::cast<bool>(observer_.attr("on_publication")(to_text(to_json(publication))));
  }

  bool should_stop() override { return stop_; }

 private:
  nb::handle observer_;
  bool stop_ = false;
};

/// The restarts, the workers, and the step and workers of each resize.
using RestartHistory = std::tuple<int, int, std::vector<std::pair<std::uint64_t, int>>>;

Run::RestartHistory from_tuple(const RestartHistory& given) {
  Run::RestartHistory restart_history{std::get<0>(given), std::get<1>(given)};
  for (const auto& [step, workers] : std::get<2>(given)) restart_history.resizes.push_back({step, workers});
  return restart_history;
}

RestartHistory to_tuple(const Run::RestartHistory& restart_history) {
  RestartHistory result{restart_history.restarts, restart_history.workers, {}};
  for (const Resize& resize : restart_history.resizes) std::get<2>(result).emplace_back(resize.step, resize.workers);
  return result;
}

std::optional<std::string> as_json(const std::optional<TrainReport>& report) {
  return report ? std::optional(to_text(to_json(*report, true))) : std::nullopt;
}

std::optional<std::string> fit_builtin(Run& run, const TrainingData& data, nb::handle observer) {
  Events events(observer);
  const Run::Hooks hooks = events.hooks(false, run.options().timeout);
  const nb::gil_scoped_release release;
  return as_json(run.fit_builtin(data, hooks));
}

std::optional<std::string> fit_captured(Run& run, const TrainingData& data, const CapturedTraining& captured,
                                        nb::handle observer) {
  Events events(observer);
  const Run::Hooks hooks = events.hooks(false, run.options().timeout);
  const nb::gil_scoped_release release;
  return as_json(run.fit_captured(data, captured, hooks));
}

std::optional<std::string> fit_module(Run& run, const TrainingData& data, const ModuleInputs& inputs,
                                      const ModuleExchange& exchange, nb::handle trainable, nb::handle observer) {
  Events events(observer);
  const Run::Hooks hooks = events.hooks(true, run.options().timeout);
  const std::unique_ptr<Trainable> adapter = adapt_trainable(trainable, inputs);
  const nb::gil_scoped_release release;
  return as_json(run.fit(exchange.exchange(), *adapter, data, hooks));
}

TrainingData prepare_rows(Run& run, const Source& train, const Source* valid, const std::optional<Schema>& schema,
                          const std::optional<Scaler>& scaler, const PreprocessStage* fitted,
                          const std::vector<PreprocessStage>& stages, bool needs_label,
                          const std::vector<JoinSource>& tables, const ModuleInputs* earlier) {
  TrainingSources sources{.train = train,
                          .valid = valid,
                          .schema = schema.value_or(Schema()),
                          .scaler = scaler,
                          .stages = stages,
                          .needs_label = needs_label,
                          .tables = tables};
  if (earlier != nullptr) sources.continue_from(earlier->schema, earlier->preprocessor);
  if (fitted != nullptr) sources.steps = fitted->steps;
  return run.prepare(sources);
}

std::string ingest(const Run& run, const TrainingData& data, std::optional<double> seconds,
                   std::optional<int> prefetch_blocks, bool splits, double prepared_in) {
  const IngestOptions options{seconds, prefetch_blocks, splits};
  check(options);
  return to_text(measure_ingest(run, data, options, prepared_in));
}

/// Wraps a `PageStore` of shoal._storage, which it borrows. Returns null for None.
std::shared_ptr<const PageStore> adapt_page_store(nb::handle store) {
  if (store.is_none()) return nullptr;
  const auto call = [store](const char* method, const std::string& from, const std::string& to) {
    const nb::gil_scoped_acquire gil;
    return nb::cast<bool>(store.attr(method)(from, to));
  };
  return std::make_shared<const PageStore>(
      PageStore{[call](const fs::path& local, const std::string& name) { return call("upload", local, name); },
                [call](const std::string& name, const fs::path& local) { return call("download", name, local); }});
}

std::vector<int> own_ranks(const Run& run) {
  const Range workers = run.membership().hosts().own_workers();
  std::vector<int> ranks;
  for (std::size_t worker = workers.begin; worker < workers.end; ++worker)
    ranks.push_back(run.membership().hosts().rank_of(worker));
  return ranks;
}

nb::bytes broadcast(const Run& run, const nb::bytes& own) {
  const std::string_view text = text_of(own);
  std::string message;
  {
    const nb::gil_scoped_release release;
    message = run.membership().hosts().broadcast(text);
  }
  return to_bytes(message);
}

/// Wraps a Python function that takes a folder. The result is empty for None.
FolderUse calling(nb::handle function) {
  if (function.is_none()) return nullptr;
  return [function](const fs::path& folder) {
    const nb::gil_scoped_acquire gil;
    function(folder.string());
  };
}

/// Calls `Run::run_attempts` with Python functions. `fit` gets the very object that `prepare` returned.
std::optional<std::string> run_attempts(Run& run, nb::handle prepare, nb::handle fit, nb::handle load) {
  const auto prepare_rows = [&] {
    const nb::gil_scoped_acquire gil;
    return nb::cast<std::shared_ptr<TrainingData>>(prepare());
  };
  const auto fit_once = [&](const TrainingData& data) {
    const nb::gil_scoped_acquire gil;
    return nb::cast<bool>(fit(nb::find(data)));
  };
  return run.run_attempts(prepare_rows, fit_once, calling(load));
}

/// Tells the other ranks of an error in Python. Each of the `parts` of its message is a text and whether it is a flag.
void announce(const Run& run, ErrorKind kind, const std::vector<std::pair<std::string, bool>>& parts, int rank) {
  Message message;
  for (const auto& [text, is_option] : parts) message += is_option ? Message::option(text) : Message(text);
  const bool is_input = kind == ErrorKind::kInput || kind == ErrorKind::kNotFound;
  run.membership().announce(kind == ErrorKind::kWorker        ? std::make_exception_ptr(WorkerError(rank, message))
                            : kind == ErrorKind::kInterrupted ? std::make_exception_ptr(Interrupted("interrupted."))
                            : kind == ErrorKind::kDiverged    ? std::make_exception_ptr(DivergedError(message))
                            : is_input                        ? std::make_exception_ptr(InputError(message))
                                                              : std::make_exception_ptr(Error(message)));
}

void announce_loss(const Run& run, int rank) {
  run.membership().announce(std::make_exception_ptr(WorkerLost(rank, Message::rank(rank) + " is lost.")));
}

}  // namespace

void bind_runs(nb::module_& module) {
  module.def(
      "describe_ingest", [](std::string_view report) { return describe_ingest(Json::parse(report)); }, "report"_a);
  module.def("check_device_options", check_device_options, "options"_a);
  module.def("has_cuda_plugin", device::has_cuda_plugin);
  module.def("visible_devices", [] { return device::visible_devices(true); });
  nb::class_<Run>(module, "Run")
      .def(
          "__init__",
          [](Run* self, const TrainOptions& options, bool has_valid_source, std::optional<std::size_t> most_cores,
             bool is_builtin, bool has_twin, bool must_capture, bool only_prepares, const Context& context,
             const std::optional<Launch>& launch, const RestartHistory& restart_history, nb::handle after_checkpoint,
             std::optional<std::size_t> own_gpu, nb::handle page_store) {
            Run::Setup setup{has_valid_source, most_cores,    is_builtin, has_twin,
                             must_capture,     only_prepares, launch,     from_tuple(restart_history)};
            setup.devices = {own_gpu, true};
            setup.page_store = adapt_page_store(page_store);
            if (!after_checkpoint.is_none()) {
              setup.after_checkpoint = [after_checkpoint] {
                const nb::gil_scoped_acquire gil;
                after_checkpoint();
              };
            }
            const nb::gil_scoped_release release;
            new (self) Run(options, setup, context);
          },
          "options"_a, "has_valid_source"_a, "most_cores"_a.none(), "is_builtin"_a, "has_twin"_a, "must_capture"_a,
          "only_prepares"_a, "context"_a, "launch"_a.none(), "restart_history"_a, "after_checkpoint"_a.none(),
          "own_gpu"_a.none() = nb::none(), "page_store"_a.none() = nb::none(), nb::keep_alive<1, 9>(),
          nb::keep_alive<1, 12>(), nb::keep_alive<1, 14>())
      .def_prop_ro("restart_history", [](const Run& run) { return to_tuple(run.restart_history()); })
      .def_prop_ro("batch_size", [](const Run& run) { return run.options().loop.batch_size; })
      .def_prop_ro("resumed_at", &Run::resumed_at)
      .def_prop_ro(
          "address",
          [](const Run& run) {
            return run.membership().process_group() != nullptr ? run.membership().process_group()->access().address
                                                               : "";
          },
          "The address at which other hosts reach this one, or an empty string if there are none.")
      .def_prop_ro("rank", [](const Run& run) { return run.membership().rank(); })
      .def_prop_ro("is_launched", [](const Run& run) { return run.membership().is_launched(); })
      .def_prop_ro("leads_host", [](const Run& run) { return run.membership().leads_host(); })
      .def_prop_ro("ranks", own_ranks, "The ranks of this host's workers.")
      .def_prop_ro("host", [](const Run& run) { return run.membership().hosts().self(); })
      .def_prop_ro("hosts", [](const Run& run) { return run.membership().hosts().count(); })
      .def_prop_ro("all_workers", [](const Run& run) { return run.membership().hosts().workers(); })
      .def_prop_ro("dense_strategy", [](const Run& run) { return run.membership().plan().dense; })
      .def_prop_ro("sparse_strategy", [](const Run& run) { return run.membership().plan().sparse; })
      .def("broadcast", broadcast, "message"_a)
      .def("run_attempts", run_attempts, "prepare"_a, "fit"_a, "load"_a.none(), WithoutGil())
      .def(
          "broadcast_result",
          [](const Run& run, std::string_view report, nb::handle save) { run.broadcast_result(report, calling(save)); },
          "report"_a, "save"_a.none(), WithoutGil())
      .def(
          "receive_result", [](Run& run, nb::handle load) { return run.receive_result(calling(load)); },
          "load"_a.none(), WithoutGil())
      .def("announce", announce, "kind"_a, "parts"_a, "rank"_a)
      .def("announce_loss", announce_loss, "rank"_a)
      .def("close", &Run::close, WithoutGil())
      .def_prop_ro("threads", [](const Run& run) { return run.membership().placement().threads; })
      .def(
          "has_full_guesses", [](Run& run) { return run.guesses() == GuessLevel::kFull; }, WithoutGil())
      .def("revision", &Run::revision, WithoutGil())
      .def("prepare", prepare_rows, "train"_a, "valid"_a.none(), "schema"_a.none(), "scaler"_a.none(),
           "fitted"_a.none(), "stages"_a, "needs_label"_a, "tables"_a = std::vector<JoinSource>(),
           "earlier"_a.none() = nb::none(), WithoutGil())
      .def("resume_stream", &Run::resume_stream, WithoutGil())
      .def("first_rows_of_stream", &Run::first_rows_of_stream, WithoutGil())
      .def("adopt", &Run::adopt, "data"_a, WithoutGil())
      .def_static("data_key", &data_key, "options"_a)
      .def("activity", [](const Run& run) { return to_text(run.activity()); })
      .def("profile_files", &Run::profile_files)
      .def("ingest", ingest, "data"_a, "seconds"_a.none(), "prefetch_blocks"_a.none(), "splits"_a, "prepared_in"_a,
           WithoutGil())
      .def_prop_ro("logit_offset", [](const Run& run) { return logit_offset(run.options()); })
      .def_prop_ro("options", &Run::options)
      .def_prop_ro("seed", [](const Run& run) { return run.options().loop.seed; })
      .def_prop_ro("memory_limit", [](const Run& run) { return run.options().memory_limit; })
      .def(
          "initial_builtin", [](const Run& run, const TrainingData& data) { return run.initial_builtin(data); },
          "data"_a, WithoutGil())
      .def_prop_ro(
          "warm_stages",
          [](const Run& run) {
            return run.warm_model() != nullptr ? std::optional(run.warm_model()->preprocessor.stages) : std::nullopt;
          },
          "The preprocessing stages of the built-in model that the run starts from, or None.")
      .def_prop_ro("first_worker", [](const Run& run) { return run.membership().hosts().own_workers().begin; })
      .def(
          "use_graph", [](Run& run, std::string_view graph) { run.use_graph(graph_from_json(Json::parse(graph))); },
          "graph"_a, "Only tests call this, to train a graph that no model of the catalog has.")
      .def("builtin_model", [](const Run& run) { return *run.builtin_model(); })
      .def("kept_model",
           [](const Run& run) { return run.builtin_model() ? std::optional(*run.builtin_model()) : std::nullopt; })
      .def("fit_captured", fit_captured, "data"_a, "captured"_a, "observer"_a)
      .def("fit_builtin", fit_builtin, "data"_a, "observer"_a)
      .def(
          "make_exchange",
          [](const Run& run, std::vector<std::shared_ptr<ModuleTable>> tables, const std::vector<std::string>& names) {
            std::shared_ptr<Exchange> exchange;
            {
              const nb::gil_scoped_release release;
              exchange = run.membership().make_exchange(1);
            }
            return std::make_unique<ModuleExchange>(exchange, std::move(tables), names);
          },
          "tables"_a, "names"_a)
      .def("fit_module", fit_module, "data"_a, "inputs"_a, "exchange"_a, "trainable"_a, "observer"_a);
}

}  // namespace shoal::python

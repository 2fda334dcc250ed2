#include <cmath>

#include "api/run.h"
#include "python/bindings.h"
#include "strategy/module_exchange.h"
#include "train/report_json.h"

// Joins Python objects to the engine's loop. They are borrowed from the call that runs it, and touched only with the
// GIL.

namespace shoal::python {
namespace {

/// Runs Python code on a lane's thread. Its exception becomes the worker's error.
template <typename Call>
auto in_worker(const Call& call) {
  // The thread keeps one Python state for good, so that thread-local values last from step to step.
  [[maybe_unused]] thread_local const bool attached = (PyGILState_Ensure(), PyEval_SaveThread() != nullptr);
  const nb::gil_scoped_acquire gil;
  try {
    return call();
  } catch (const nb::python_error& error) {
    throw Error(nb::str(error.type().attr("__name__")).c_str());
  }
}

ForkHooks python_fork_hooks() {
  const auto state = std::make_shared<PyGILState_STATE>();
  return {.before =
              [state] {
                *state = PyGILState_Ensure();
                PyOS_BeforeFork();
              },
          .in_parent =
              [state] {
                PyOS_AfterFork_Parent();
                PyGILState_Release(*state);
              },
          .in_child =
              [] {
                PyOS_AfterFork_Child();
                // The collector must not finalize the parent's garbage, which may own files, or copy all its pages.
                nb::module_::import_("gc").attr("freeze")();
                PyEval_SaveThread();
              }};
}

std::pair<Array<float>, Array<float>> copy_validation(kernels::ConstMatrix outputs, std::span<const float> labels) {
  return {copy_array(outputs.data, {outputs.rows, outputs.columns}), copy_array(labels.data(), {labels.size()})};
}

/// Passes the loop's events to an `Observer` of shoal._observer.
class Events final : public Callback {
 public:
  explicit Events(nb::handle observer) : observer_(observer) {}

  Run::Hooks hooks(bool runs_users_code) {
    Run::Hooks hooks{.callbacks = {this}};
    hooks.on_outputs = [this](kernels::ConstMatrix outputs, std::span<const float> labels) {
      const nb::gil_scoped_acquire gil;
      const auto [values, truth] = copy_validation(outputs, labels);
      observer_.attr("on_outputs")(values, truth);
    };
    if (nb::cast<bool>(observer_.attr("watches_steps"))) {
      hooks.after_step = [this](int rank, const StepInfo& info, double loss) {
        return in_worker(
            [&] { return nb::cast<bool>(observer_.attr("after_step")(rank, info.epoch, info.steps_taken + 1, loss)); });
      };
    }
    if (runs_users_code || hooks.after_step) hooks.users_runtime = python_fork_hooks();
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

  bool should_stop() override { return stop_; }

 private:
  nb::handle observer_;
  bool stop_ = false;
};

/// A `ModuleTrainee` of shoal.torch._trainee.
class PythonTrainee final : public Trainee {
 public:
  PythonTrainee(nb::handle trainee, const ModuleInputs& inputs) : trainee_(trainee), inputs_(inputs) {}

  std::unique_ptr<Learner> make_learner(std::size_t lane) override {
    // It is never released: a worker's process ends with the run.
    return std::make_unique<Worker>(in_worker([&] { return trainee_.attr("make_learner")(lane).release(); }), inputs_);
  }

  Metrics measure(kernels::ConstMatrix outputs, std::span<const float> labels) override {
    const nb::gil_scoped_acquire gil;
    const auto [values, truth] = copy_validation(outputs, labels);
    using Figure = std::optional<double>;
    const auto [auc, logloss, loss] =
        nb::cast<std::tuple<Figure, Figure, double>>(trainee_.attr("measure")(values, truth));
    return {outputs.rows, auc, logloss.value_or(NAN), loss};
  }

  void keep() override {
    const nb::gil_scoped_acquire gil;
    trainee_.attr("keep")();
  }

  void save(const fs::path& folder, bool overwrite) const override {
    const nb::gil_scoped_acquire gil;
    trainee_.attr("save")(folder.string(), overwrite);
  }

 private:
  class Worker final : public Learner {
   public:
    Worker(nb::handle learner, const ModuleInputs& inputs) : learner_(learner), inputs_(inputs) {}

    double step(const Rows& rows, const StepInfo& info) override {
      return in_worker([&] {
        return nb::cast<double>(learner_.attr("step")(Batch(inputs_, rows, {0, rows.size()}), info));
      });
    }

    void rest() override {
      in_worker([&] { learner_.attr("rest")(); });
    }

    void score(const Rows& rows, Range range, const Outputs& outputs) override {
      in_worker([&] {
        const auto values = nb::cast<Input<float>>(learner_.attr("score")(Batch(inputs_, rows, range)));
        std::copy_n(values.data(), values.size(), outputs.rows(range, values.size() / range.size()).data);
      });
    }

   private:
    nb::handle learner_;
    const ModuleInputs& inputs_;
  };

  nb::handle trainee_;
  const ModuleInputs& inputs_;
};

std::pair<std::optional<FrozenModel>, std::string> fit_builtin(const Run& run, const TrainingData& data,
                                                               nb::handle observer) {
  Events events(observer);
  const Run::Hooks hooks = events.hooks(false);
  const nb::gil_scoped_release release;
  const auto [model, report] = run.fit_builtin(data, hooks);
  return {model ? std::optional(*model) : std::nullopt, to_text(to_json(report, true))};
}

std::string fit_module(const Run& run, const TrainingData& data, const ModuleInputs& inputs,
                       const ModuleExchange& exchange, nb::handle trainee, nb::handle observer) {
  Events events(observer);
  const Run::Hooks hooks = events.hooks(true);
  PythonTrainee adapter(trainee, inputs);
  const nb::gil_scoped_release release;
  return to_text(to_json(run.fit(exchange.exchange(), adapter, data, hooks), true));
}

std::vector<int> own_ranks(const Run& run) {
  const Range workers = run.hosts().own_workers();
  std::vector<int> ranks;
  for (std::size_t worker = workers.begin; worker < workers.end; ++worker) ranks.push_back(run.hosts().rank_of(worker));
  return ranks;
}

nb::bytes broadcast(const Run& run, const nb::bytes& own) {
  const std::string_view text = text_of(own);
  std::string message;
  {
    const nb::gil_scoped_release release;
    message = run.hosts().broadcast(text);
  }
  return to_bytes(message);
}

FolderUse calling(nb::handle function) {
  return [function](const fs::path& folder) {
    const nb::gil_scoped_acquire gil;
    function(folder.string());
  };
}

void announce(const Run& run, std::string_view kind, const std::string& message, int rank) {
  run.announce(kind == "WorkerError"     ? std::make_exception_ptr(WorkerError(rank, message))
               : kind == "InputError"    ? std::make_exception_ptr(InputError(message))
               : kind == "DivergedError" ? std::make_exception_ptr(DivergedError(message))
                                         : std::make_exception_ptr(Error(message)));
}

}  // namespace

void bind_runs(nb::module_& module) {
  nb::class_<Run>(module, "Run")
      .def(
          "__init__",
          [](Run* self, const TrainOptions& options, bool has_valid_source, std::optional<std::size_t> most_cores,
             bool is_builtin, bool ignores_launcher, const Context& context) {
            new (self) Run(options, {has_valid_source, most_cores, is_builtin, ignores_launcher}, context);
          },
          "options"_a, "has_valid_source"_a, "most_cores"_a.none(), "is_builtin"_a, "ignores_launcher"_a, "context"_a,
          nb::keep_alive<1, 7>(), WithoutGil())
      .def_prop_ro("rank", &Run::rank)
      .def_prop_ro("is_launched", &Run::is_launched)
      .def_prop_ro("leads_host", &Run::leads_host)
      .def_prop_ro("ranks", own_ranks, "Of this host's workers.")
      .def_prop_ro("hosts", [](const Run& run) { return run.hosts().count(); })
      .def_prop_ro("all_workers", [](const Run& run) { return run.hosts().workers(); })
      .def_prop_ro("dense_strategy", [](const Run& run) { return run.plan().dense; })
      .def_prop_ro("sparse_strategy", [](const Run& run) { return run.plan().sparse; })
      .def("broadcast", broadcast, "message"_a)
      .def(
          "hand_out",
          [](const Run& run, std::string_view report, nb::handle save) { run.hand_out(report, calling(save)); },
          "report"_a, "save"_a, WithoutGil())
      .def(
          "collect", [](const Run& run, nb::handle load) { return run.collect(calling(load)); }, "load"_a, WithoutGil())
      .def("announce", announce, "kind"_a, "message"_a, "rank"_a)
      .def("close", &Run::close, WithoutGil())
      .def_prop_ro("threads", [](const Run& run) { return run.placement().threads; })
      .def(
          "prepare",
          [](const Run& run, const Source& train, const Source* valid, const Schema& schema,
             const std::optional<Scaler>& scaler) {
            return run.prepare({train, valid, schema, scaler});
          },
          "train"_a, "valid"_a.none(), "schema"_a, "scaler"_a.none(), WithoutGil())
      .def(
          "initial_builtin", [](const Run& run, const TrainingData& data) { return run.initial_builtin(data); },
          "data"_a, WithoutGil())
      .def("fit_builtin", fit_builtin, "data"_a, "observer"_a)
      .def(
          "make_exchange",
          [](const Run& run, std::vector<std::shared_ptr<ModuleTable>> tables) {
            std::shared_ptr<Exchange> exchange;
            {
              const nb::gil_scoped_release release;
              exchange = run.make_exchange();
            }
            return std::make_unique<ModuleExchange>(exchange, std::move(tables));
          },
          "tables"_a)
      .def("fit_module", fit_module, "data"_a, "inputs"_a, "exchange"_a, "trainee"_a, "observer"_a);
}

}  // namespace shoal::python

#include "python/trainable.h"

#include "python/heads.h"

namespace shoal::python {
namespace {

/// Lets the engine's loop train a PyTorch module, by passing each call of `Trainable` to a Python object.
class PythonTrainable final : public Trainable {
 public:
  PythonTrainable(nb::handle trainable, const ModuleInputs& inputs)
      : trainable_(trainable), inputs_(inputs), heads_(nb::cast<Heads>(trainable.attr("heads"))) {
    check_heads(heads_, inputs.schema);
  }

  Heads heads() const override { return heads_; }

  bool has_worker_state() const override { return true; }

  std::string describe() const override {
    const nb::gil_scoped_acquire gil;
    return nb::cast<std::string>(trainable_.attr("description"));
  }

  void adapt(Snapshot& snapshot) override {
    const nb::gil_scoped_acquire gil;
    trainable_.attr("adapt")(nb::cast(snapshot, nb::rv_policy::reference));
  }

  void restore(const std::vector<std::string>& worker_states) override {
    const nb::gil_scoped_acquire gil;
    nb::list states;
    for (const std::string& state : worker_states) states.append(to_bytes(state));
    trainable_.attr("worker_states") = states;
  }

  std::unique_ptr<Learner> make_learner(std::size_t replica) override {
    // The Python trainable keeps the learner alive.
    return std::make_unique<PythonLearner>(in_worker([&] { return trainable_.attr("make_learner")(replica).ptr(); }),
                                           inputs_, heads_);
  }

  void measure(const Scored& scored, TaskMetrics& metrics) override {
    const nb::gil_scoped_acquire gil;
    const auto [scores, losses] =
        nb::cast<std::pair<Input<float>, std::vector<double>>>(trainable_.attr("measure")(copy_matrix(scored.outputs)));
    metrics.add(scores_in(scores, scored.outputs.rows, heads_), scored.targets());
    metrics.add_losses(losses);
  }

  void keep() override {
    const nb::gil_scoped_acquire gil;
    trainable_.attr("keep")();
  }

  void adopt(const fs::path& folder) override {
    const nb::gil_scoped_acquire gil;
    trainable_.attr("adopt")(folder.string());
  }

  void save(const fs::path& folder, bool overwrite) const override {
    const nb::gil_scoped_acquire gil;
    trainable_.attr("save")(folder.string(), overwrite);
  }

 private:
  /// Passes each call of `Learner` to the Python object that trains one worker's copy of the module.
  class PythonLearner final : public Learner {
   public:
    PythonLearner(nb::handle learner, const ModuleInputs& inputs, const Heads& heads)
        : learner_(learner),
          inputs_(inputs),
          heads_(heads),
          looks_ahead_(in_worker([&] { return nb::cast<bool>(learner.attr("looks_ahead")); })) {}

    bool looks_ahead() const override { return looks_ahead_; }

    double step(const Rows& rows, const StepInfo& info) override {
      return in_worker([&] {
        std::optional<Batch> next;
        if (info.next_rows != nullptr) next.emplace(inputs_, *info.next_rows);
        const auto loss = nb::cast<double>(learner_.attr("step")(Batch(inputs_, rows), info, std::move(next)));
        if (info.scores != nullptr)
          std::ranges::copy(scores_in(nb::cast<Input<float>>(learner_.attr("scores")), rows.size(), heads_),
                            info.scores);
        return loss;
      });
    }

    void flush() override {
      in_worker([&] { learner_.attr("flush")(); });
    }

    void synchronize() override {
      in_worker([&] { learner_.attr("synchronize")(); });
    }

    std::string worker_state() override {
      return in_worker([&] { return std::string(text_of(nb::cast<nb::bytes>(learner_.attr("worker_state")()))); });
    }

    void score(const Rows& rows, Range range, const Outputs& outputs) override {
      in_worker([&] {
        const auto values = nb::cast<Input<float>>(learner_.attr("score")(Batch(inputs_, rows)));
        std::copy_n(values.data(), values.size(), outputs.rows(range, values.size() / range.size()).data);
      });
    }

    std::string take_trace() override {
      return in_worker([&] { return nb::cast<std::string>(learner_.attr("take_trace")()); });
    }

    void end_scoring() override {
      in_worker([&] { learner_.attr("end_scoring")(); });
    }

   private:
    nb::handle learner_;
    const ModuleInputs& inputs_;
    const Heads& heads_;
    bool looks_ahead_;
  };

  nb::handle trainable_;
  const ModuleInputs& inputs_;
  Heads heads_;
};

}  // namespace

std::unique_ptr<Trainable> adapt_trainable(nb::handle trainable, const ModuleInputs& inputs) {
  return std::make_unique<PythonTrainable>(trainable, inputs);
}

}  // namespace shoal::python

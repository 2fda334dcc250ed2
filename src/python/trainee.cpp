#include "python/trainee.h"

namespace shoal::python {
namespace {

class PythonTrainee final : public Trainee {
 public:
  PythonTrainee(nb::handle trainee, const ModuleInputs& inputs)
      : trainee_(trainee), inputs_(inputs), scale_(nb::cast<Scale>(trainee.attr("scale"))) {}

  Scale scale() const override { return scale_; }

  bool has_learners_that_remember() const override { return true; }

  std::string describe() const override {
    const nb::gil_scoped_acquire gil;
    return nb::cast<std::string>(trainee_.attr("description"));
  }

  void adapt(Snapshot& snapshot) override {
    const nb::gil_scoped_acquire gil;
    trainee_.attr("adapt")(nb::cast(snapshot, nb::rv_policy::reference));
  }

  void restore(const std::vector<std::string>& learners) override {
    const nb::gil_scoped_acquire gil;
    nb::list states;
    for (const std::string& learner : learners) states.append(to_bytes(learner));
    trainee_.attr("memories") = states;
  }

  std::unique_ptr<Learner> make_learner(std::size_t lane) override {
    // The trainee keeps it alive.
    return std::make_unique<Worker>(in_worker([&] { return trainee_.attr("make_learner")(lane).ptr(); }), inputs_);
  }

  void measure(const Scored& scored, MetricsAccumulator& metrics) override {
    const nb::gil_scoped_acquire gil;
    const auto [scores, loss] =
        nb::cast<std::pair<Input<float>, double>>(trainee_.attr("measure")(copy_matrix(scored.outputs)));
    metrics.add(values_of(scores), scored.targets());
    metrics.add_loss(loss);
  }

  void keep() override {
    const nb::gil_scoped_acquire gil;
    trainee_.attr("keep")();
  }

  void adopt(const fs::path& folder) override {
    const nb::gil_scoped_acquire gil;
    trainee_.attr("adopt")(folder.string());
  }

  void save(const fs::path& folder, bool overwrite) const override {
    const nb::gil_scoped_acquire gil;
    trainee_.attr("save")(folder.string(), overwrite);
  }

 private:
  class Worker final : public Learner {
   public:
    Worker(nb::handle learner, const ModuleInputs& inputs)
        : learner_(learner),
          inputs_(inputs),
          looks_ahead_(in_worker([&] { return nb::cast<bool>(learner.attr("looks_ahead")); })) {}

    bool looks_ahead() const override { return looks_ahead_; }

    double step(const Rows& rows, const StepInfo& info) override {
      return in_worker([&] {
        std::optional<Batch> next;
        if (info.next_rows != nullptr) next.emplace(inputs_, *info.next_rows);
        const auto loss = nb::cast<double>(learner_.attr("step")(Batch(inputs_, rows), info, std::move(next)));
        if (info.scores != nullptr)
          std::copy_n(nb::cast<Input<float>>(learner_.attr("scores")).data(), rows.size(), info.scores);
        return loss;
      });
    }

    void rest() override {
      in_worker([&] { learner_.attr("rest")(); });
    }

    void align() override {
      in_worker([&] { learner_.attr("align")(); });
    }

    std::string remember() override {
      return in_worker([&] { return std::string(text_of(nb::cast<nb::bytes>(learner_.attr("remember")()))); });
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
    bool looks_ahead_;
  };

  nb::handle trainee_;
  const ModuleInputs& inputs_;
  Scale scale_;
};

}  // namespace

std::unique_ptr<Trainee> adapt_trainee(nb::handle trainee, const ModuleInputs& inputs) {
  return std::make_unique<PythonTrainee>(trainee, inputs);
}

}  // namespace shoal::python

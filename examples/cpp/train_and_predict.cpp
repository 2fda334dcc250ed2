// Trains on generated rows with two workers, then loads the saved model and predicts.

#include <shoal/shoal.h>

#include <iostream>

class PrintEpochs : public shoal::Callback {
  void on_epoch_end(const shoal::EpochRecord& record) override {
    std::cout << "epoch " << record.epoch << ": loss " << record.train_loss << '\n';
  }
};

int main() {
  try {
    shoal::synth({.rows = 100'000, .out = "clicks.csv"});

    shoal::TrainOptions options;
    options.data = {"clicks.csv"};
    options.loop.epochs = 2;
    options.resources.workers = 2;
    options.out = "run";
    PrintEpochs printer;
    const shoal::TrainResult result = shoal::train(options, {&printer});
    if (const auto& best = result.report.best) std::cout << "validation AUC " << best->metrics.auc.value_or(0) << '\n';

    const shoal::Model model = shoal::Model::load("run");
    std::cout << "first prediction " << model.predict({"clicks.csv"}).front() << '\n';
  } catch (const shoal::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

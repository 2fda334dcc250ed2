#include <fmt/format.h>

#include <future>

#include "kernels/cpu_family.h"
#include "shoal/shoal.h"
#include "support/helpers.h"
#include "train/report_json.h"
#include "train/report_wire.h"

namespace shoal {
namespace {

/// Gives each test of the public API generated rows and options to train on them.
class Api : public testing::Test {
 protected:
  Api() {
    synth({.rows = 2000, .out = clicks});
    options.data = {clicks};
    options.model.hidden = {16, 8};
    options.loop.batch_size = 100;
    options.loop.max_steps = 20;
    options.resources.threads = 1;
  }

  std::vector<float> predictions() const { return train(options).model.predict({clicks}); }

  Scratch scratch;
  std::string clicks = scratch / "clicks.csv";
  TrainOptions options;
};

TEST_F(Api, WorkersAndThreadsDoNotChangeTheModel) {
  options.optimizer = options.sparse_optimizer = {.name = "sgd"};
  options.model.dropout = 0.2;
  options.min_count = 2;
  const std::vector<float> alone = predictions();
  for (const Resources resources : {Resources{2, 1}, {3, 1}, {1, 3}, {2, 2}}) {
    options.resources = resources;
    EXPECT_THAT(predictions(), Pointwise(FloatNear(1e-5), alone));
  }
  options.loop.seed = 1;
  EXPECT_THAT(predictions(), testing::Not(Pointwise(FloatNear(1e-2), alone)));
}

TEST_F(Api, ABatchOfSeveralTilesIsOneBatch) {
  options.optimizer = options.sparse_optimizer = {.name = "sgd"};
  options.model.dropout = 0.2;
  options.loop.batch_size = 1300;
  const std::vector<float> tiled = predictions();
  options.resources.threads = 3;
  EXPECT_THAT(predictions(), Pointwise(FloatNear(1e-5), tiled));
}

TEST_F(Api, ARowOfIdsGetsItsTablesAndItsHistory) {
  std::string text = "click,user,item,day\n";
  for (int day = 0; day < 100; ++day) text += fmt::format("1,u,a,{0}\n0,v,b,{0}\n", day);
  options.data = {scratch.write("log.csv", text)};
  options.columns = {.time = {"day"},
                     .join = {scratch.write("items.csv", "item,price\na,1.5\nb,4\n") + ":item"},
                     .history = {"item:user=2"}};
  const Model model = train(options).model;
  EXPECT_THAT(model.columns(), testing::ElementsAre("user", "item", "day"));
  const float latest = model.predict_row({"u", "b", ""});
  EXPECT_EQ(latest, model.predict_row({"u", "b", "", "a|a"}));
  EXPECT_EQ(model.predict_row({"u", "b", "97"}), model.predict_row({"u", "b", "", "a"}));
  EXPECT_NE(latest, model.predict_row({"u", "b", "", "b"}));
  std::vector<std::vector<Cell>> candidates(9, {{"item", "b"}});
  candidates[0] = {{"item", "a"}};
  std::vector<float> expected(9, latest);
  expected[0] = model.predict_row({"u", "a", ""});
  EXPECT_THAT(model.predict_rows(candidates, {{"user", "u"}}), Pointwise(FloatNear(1e-6), expected));
  EXPECT_THROW(model.predict_rows(candidates), InputError);

  const PredictOptions newer{.join = {scratch.write("newer.csv", "item,price\nb,2\n") + ":item"}};
  const float cheaper = model.with_joins(newer).predict_row({"u", "b", ""});
  EXPECT_NE(cheaper, latest);
  EXPECT_NEAR(cheaper, model.predict({scratch.write("ids.csv", "user,item\nu,b\n")}, newer)[0], 1e-6);
}

TEST_F(Api, SeveralLabelsGiveSeveralOutputsAndTheirMetrics) {
  std::string text = "click,plan,shop\n";
  for (int i = 0; i < 100; ++i) text += "1,pro,a\n0,free,b\n,plus,c\n";
  options.data = {scratch.write("shop.csv", text)};
  options.columns.labels = {"plan", "click"};
  options.model.task = "multiclass,binary";
  const auto [model, report] = train(options);
  EXPECT_THAT(model.outputs(), testing::ElementsAre("probability_plan_free", "probability_plan_plus",
                                                    "probability_plan_pro", "prediction_click"));
  const std::vector<float> all = model.predict(options.data);
  ASSERT_EQ(all.size(), 300 * 4);
  EXPECT_THAT(model.predict_row_outputs({"b"}), Pointwise(FloatNear(1e-6), std::vector(&all[4], &all[8])));
  EXPECT_THROW(model.predict_row({"b"}), InputError);
  const Metrics click = model.evaluate(options.data).tasks.at(1);
  EXPECT_EQ(click.label, "click");
  EXPECT_EQ(click.rows, 200);
  EXPECT_EQ(click.auc, 1);

  const TrainReport received = unpack_report(pack(report));
  EXPECT_EQ(to_json(received, true).dump(), to_json(report, true).dump());
}

TEST_F(Api, TwoTrainersRunAtOnceInOneProcess) {
  options.resources.threads = 2;
  auto other = std::async(std::launch::async, [&] { return predictions(); });
  const std::vector<float> mine = predictions();
  EXPECT_EQ(other.get(), mine);
}

TEST_F(Api, TheModelThatIsKeptIsTheBestOne) {
  synth({.rows = 1000, .seed = 1, .out = scratch / "valid.csv"});
  options.valid = {scratch / "valid.csv"};
  options.loop = {.epochs = 8, .batch_size = 100};
  const auto [model, report] = train(options);
  ASSERT_LT(report.best->epoch, 8);
  for (const EpochRecord& record : report.history) EXPECT_LE(record.valid->auc, report.best->metrics.auc);
  EXPECT_NEAR(*model.evaluate(options.valid).auc, *report.best->metrics.auc, 1e-6);
}

TEST_F(Api, ASavedModelPredictsTheSameAndIsNotReplacedUnasked) {
  options.resources.workers = 2;
  const Model model = train(options).model;
  model.save(scratch / "model");
  EXPECT_EQ(Model::load(scratch / "model").predict({clicks}), model.predict({clicks}));
  EXPECT_THAT(message_of([&] { model.save(scratch / "model"); }), HasSubstr("already holds a model"));
  Model::load(scratch / "model").save(scratch / "model", true);
  scratch.write("model/notes.txt", "mine");
  EXPECT_THAT(message_of([&] { model.save(scratch / "model", true); }), HasSubstr("not a Shoal model's"));
}

TEST_F(Api, ADamagedModelFileIsNamed) {
  options.out = scratch / "run";
  train(options);
  for (const std::string name : {"model.json", "layers.safetensors", "table-00000.safetensors"}) {
    const std::string whole = contents(scratch / ("run/model/" + name));
    std::string flipped = whole;
    flipped[whole.size() - 2] ^= 1;
    for (const std::string& damaged : {std::string(), whole.substr(0, whole.size() - 2), flipped}) {
      scratch.write("run/model/" + name, damaged);
      EXPECT_THAT(message_of([&] { Model::load(options.out); }), HasSubstr(name + ": the file is damaged"));
    }
    scratch.write("run/model/" + name, whole);
  }
  scratch.write("run/model/model.json", R"({"format": "shoal-model", "version": 99})");
  EXPECT_THAT(message_of([&] { Model::load(options.out); }), HasSubstr("Upgrade Shoal"));
}

/// Fails the run at the end of its first epoch.
class ThrowAtEpochEnd final : public Callback {
  void on_epoch_end(const EpochRecord& /*record*/) override { throw Error("the callback failed"); }
};

TEST_F(Api, ARunThatFailsLeavesItsBestModel) {
  options.out = scratch / "run";
  ThrowAtEpochEnd callback;
  EXPECT_EQ(message_of<Error>([&] { train(options, {&callback}); }), "the callback failed");
  EXPECT_EQ(Model::load(options.out).predict({clicks}).size(), 2000);
  EXPECT_THAT(contents(scratch / "run/run.json"), HasSubstr("\"complete\": false"));
}

TEST_F(Api, ARunThatDivergesAtOnceLeavesNoFolder) {
  options.out = scratch / "run";
  options.optimizer = {.name = "sgd", .lr = 1e30};
  EXPECT_THROW(train(options), DivergedError);
  EXPECT_FALSE(fs::exists(options.out));
}

TEST_F(Api, TrainingRefusesInt8) {
  options.precision = Precision::kInt8;
  EXPECT_THAT([&] { train(options); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("precision must be one of")));
}

TEST_F(Api, Bf16TrainsCloseToFp32OrSaysThatItIsNotThere) {
  options.optimizer = options.sparse_optimizer = {.name = "sgd"};
  const std::vector<float> exact = predictions();
  options.precision = Precision::kBf16;
  std::vector<std::string> warnings;
  const std::vector<float> rounded = train(options, {}, collecting(warnings)).model.predict({clicks});
  EXPECT_THAT(rounded, Pointwise(FloatNear(0.01), exact));
  EXPECT_EQ(rounded != exact, kernels::this_cpu().identity.has_bf16);
  EXPECT_EQ(warnings.empty(), kernels::this_cpu().identity.has_bf16);
}

}  // namespace
}  // namespace shoal

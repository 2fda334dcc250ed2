#include "prepare/preprocessor.h"

#include <cmath>
#include <set>

#include "data/names.h"
#include "data/schema_inference.h"
#include "prepare/joins.h"
#include "prepare/target_statistics.h"
#include "prepare/time_parts.h"

namespace shoal {
namespace {

void write_steps(const std::vector<PreprocessStep>& steps, Writer& message) {
  for (const PreprocessStep& step : steps) {
    for (const PreprocessStep::State& column : step.state())
      message.put_array(column.numbers).put_array(column.ids.keys());
  }
}

std::vector<PreprocessStep> read_steps(const Schema& schema, Reader& message) {
  std::vector<PreprocessStep> steps = PreprocessStep::all_of(schema);
  for (PreprocessStep& step : steps) {
    std::vector<PreprocessStep::State> state(step.state().size());
    for (PreprocessStep::State& column : state)
      column = {message.vector<float>(), KeyIndex(message.array<std::uint64_t>())};
    step.set_state(std::move(state));
  }
  return steps;
}

std::vector<PreprocessStep> with_state_of(const std::vector<PreprocessStep>& fitted, const Schema& schema) {
  std::vector<PreprocessStep> steps = PreprocessStep::all_of(schema);
  for (std::size_t i = 0; i < fitted.size(); ++i) steps.at(i).set_state(fitted[i].state());
  return steps;
}

/// Returns what `apply_steps` does up to the end of the first `count` steps.
RowTransform applying(const Preprocessor& preprocessor, std::size_t count) {
  return [&preprocessor, count](Rows& rows) {
    hide_time_parts(rows, preprocessor.unused_time_parts);
    for (const PreprocessStep& step : std::span(preprocessor.steps).first(count)) step.apply(rows);
  };
}

Schema only_what_steps_use(Schema schema) {
  std::set<std::string> used;
  for (const StepOptions& step : schema.steps) used.insert(step.columns.begin(), step.columns.end());
  for (const Field& field : schema.fields()) {
    if (used.contains(field.name)) used.insert(schema.columns[field.column].name);
  }
  for (Column& column : schema.columns) {
    if (column.origin != Column::Origin::kStep && !used.contains(column.name)) column.role = Role::kIgnored;
  }
  schema.labels.clear();
  return schema;
}

}  // namespace

PreprocessStage PreprocessStage::of(const Schema& schema, const std::vector<PreprocessStep>& steps) {
  PreprocessStage stage{.schema = only_what_steps_use(schema)};
  stage.steps = with_state_of(steps, stage.schema);
  return stage;
}

PreprocessStage PreprocessStage::fit(const Source& source, const ColumnOptions& options, const PassContext& passes) {
  const Schema schema = only_what_steps_use(infer_schema(source, options));
  const HostRows all = read_host_rows(source, {schema, false, passes.threads}, passes).host_rows;
  return {"", schema, Preprocessor::fit(schema, {all.rows, {}, all.total, passes}, nullptr, Scaler::none(0)).steps};
}

void PreprocessStage::write(Writer& message) const {
  schema.write(message.put_array(mapper));
  write_steps(steps, message);
}

PreprocessStage PreprocessStage::read(Reader& message) {
  PreprocessStage stage{std::string(message.text()), Schema::read(message), {}};
  stage.steps = read_steps(stage.schema, message);
  return stage;
}

Preprocessor Preprocessor::fit(const Schema& schema, const FitData& fitting, const std::vector<PreprocessStep>* given,
                               const std::optional<Scaler>& scaler) {
  Preprocessor result{.steps = given != nullptr ? with_state_of(*given, schema) : PreprocessStep::all_of(schema),
                      .unused_time_parts = schema.unused_time_parts()};
  for (std::size_t i = given != nullptr ? given->size() : 0; i < result.steps.size(); ++i)
    result.steps[i].fit(fitting, applying(result, i));
  if (scaler && std::ranges::none_of(scaler->means, [](float mean) { return std::isnan(mean); })) {
    result.scaler = *scaler;
    return result;
  }
  const Scaler fitted =
      Scaler::fit(fitting.rows, fitting.passes, applying(result, result.steps.size()), fitting.revision);
  for (std::size_t column = 0; column < fitted.means.size(); ++column)
    result.scaler.append(scaler && !std::isnan(scaler->means.at(column)) ? *scaler : fitted, column);
  return result;
}

std::vector<std::size_t> Preprocessor::scaled_by_steps() const {
  std::vector<std::size_t> columns;
  for (const PreprocessStep& step : steps) {
    if (step.spec().scales()) columns.insert(columns.end(), step.dense().begin(), step.dense().end());
  }
  return columns;
}

std::vector<bool> Preprocessor::are_always_zero() const {
  std::vector<bool> flags(scaler.factors.size());
  for (std::size_t column = 0; column < flags.size(); ++column) flags[column] = scaler.factors[column] == 0;
  for (const std::size_t column : scaled_by_steps()) flags[column] = false;
  return flags;
}

Preprocessor Preprocessor::for_columns(const Schema& earlier, const Schema& later) const {
  Preprocessor kept{.steps = PreprocessStep::all_of(later)};
  std::size_t next = 0;
  for (std::size_t i = 0; i < steps.size() && next < kept.steps.size(); ++i) {
    const StepOptions& before = earlier.steps[i];
    const StepOptions& now = later.steps[next];
    const NameIndex names(before.columns);
    std::vector<PreprocessStep::State> state;
    for (const std::string& name : now.columns) {
      if (const std::optional<std::size_t> column = names.find_exactly(later.source_of_ids(name)))
        state.push_back(steps[i].state()[*column]);
    }
    if (now.name == before.name && now.argument == before.argument && state.size() == now.columns.size())
      kept.steps[next++].set_state(std::move(state));
  }
  kept.steps.erase(kept.steps.begin() + static_cast<std::ptrdiff_t>(next), kept.steps.end());

  const NameIndex names(earlier.names(Role::kDense));
  const std::vector<bool> is_zero = are_always_zero();
  const Scaler unfitted = scaler.enabled ? Scaler{{NAN}, {0}} : Scaler::none(1);
  kept.scaler.enabled = scaler.enabled;
  for (const std::string& name : later.names(Role::kDense)) {
    const std::optional<std::size_t> column = names.find_exactly(name);
    column && !is_zero[*column] ? kept.scaler.append(scaler, *column) : kept.scaler.append(unfitted, 0);
  }
  return kept;
}

std::size_t Preprocessor::statistics_width() const { return statistics ? statistics->width() : 0; }

void Preprocessor::apply_steps(Rows& rows) const { applying(*this, steps.size())(rows); }

void Preprocessor::apply(Rows& rows, const DenseWriter& write_statistics) const {
  apply_steps(rows);
  if (added_width() == 0) return scaler.apply(rows, scaled_by_steps());
  Rows columns({.dense_width = rows.dense_width});
  columns.dense.append(rows.dense);
  rows.dense_width += added_width();
  rows.dense.resize(rows.size() * rows.dense_width);
  if (rows.size() == 0) return;
  const kernels::Matrix all{rows.dense.data(), rows.size(), rows.dense_width, rows.dense_width};
  const auto place_columns = [&, width = columns.dense_width] {
    for (std::size_t row = 0; row < all.rows; ++row)
      copy_short(columns.dense.data() + row * width, width, all.row(row));
  };
  place_columns();
  if (const kernels::Matrix own = all.slice(columns.dense_width, statistics_width()); statistics)
    write_statistics ? write_statistics(rows, own) : statistics->write_inputs(rows, own);
  knots.write_positions(rows, all.right(columns.dense_width + statistics_width()));
  scaler.apply(columns, scaled_by_steps());
  place_columns();
}

// Pickled models hold these messages. The bits above the number of stages announce the parts that older ones lack.
constexpr std::uint64_t kStageCountMask = UINT32_MAX;
constexpr std::uint64_t kHasKnots = 1ULL << 32U;
constexpr std::uint64_t kHasStatistics = 1ULL << 33U;

void Preprocessor::write(Writer& message) const {
  message.put(stages.size() | (knots.columns.empty() ? 0 : kHasKnots) | (statistics ? kHasStatistics : 0));
  for (const PreprocessStage& stage : stages) stage.write(message);
  write_steps(steps, message);
  scaler.write(message);
  if (joins) joins->write(message);
  for (const std::vector<float>& values : knots.values) message.put_array(values);
  if (statistics) statistics->write(message);
}

Preprocessor Preprocessor::read(const Schema& schema, Reader& message) {
  const auto parts = message.get<std::uint64_t>();
  Preprocessor result{.unused_time_parts = schema.unused_time_parts()};
  while (result.stages.size() < (parts & kStageCountMask)) result.stages.push_back(PreprocessStage::read(message));
  result.steps = read_steps(schema, message);
  result.scaler = Scaler::read(message);
  if (!schema.joined_features().empty()) result.joins = std::make_shared<const Joins>(Joins::read(message));
  if ((parts & kHasKnots) != 0) {
    Knots::Values values(schema.scalars().size());
    for (std::vector<float>& own : values) own = message.vector<float>();
    result.knots = Knots::of(schema, std::move(values));
  }
  if ((parts & kHasStatistics) != 0)
    result.statistics = std::make_shared<const TargetStatistics>(TargetStatistics::read(schema, message));
  const std::size_t dense = schema.count(Role::kDense);
  if (result.scaler.means.size() != dense || result.scaler.factors.size() != dense)
    throw MalformedMessage("its scaling is not that of its columns");
  return result;
}

}  // namespace shoal

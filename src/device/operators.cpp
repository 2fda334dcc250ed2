#include "device/operators.h"

#include <fmt/format.h>

#include "shoal/error.h"

namespace shoal::device {
namespace {

// The plan has given these their places, which is all that they need.
void forward(const op::Dense& /*dense*/, const StageView& /*view*/) {}
void backward(const op::Dense& /*dense*/, const StageView& /*view*/) {}
void forward(const op::Slice& /*slice*/, const StageView& /*view*/) {}
void backward(const op::Slice& /*slice*/, const StageView& /*view*/) {}

Pooling pooling_of(const GraphInputs::Field& field, const std::string& name) {
  if (!field.is_list) return Pooling::kNone;
  return name == "mean" ? Pooling::kMean : name == "max" ? Pooling::kMax : Pooling::kSum;
}

/// Calls `use(gather, table)` with the kernels that read `fields` into `values`: their embeddings side by side or, if
/// they are `wide`, the sum of their linear weights. Neighbours among a table's single ids share a kernel.
template <typename Use>
void for_each_gather(const StageView& view, std::span<const std::size_t> fields, const std::string& pooling, bool wide,
                     const Tensor& values, const Use& use) {
  const ExecutionPlan& plan = view.pass.model().plan;
  const std::vector<GraphInputs::Field>& all = plan.graph().inputs().fields;
  for (std::size_t first = 0, count = 0, column = 0; first < fields.size(); first += count) {
    const GraphInputs::Field& field = all[fields[first]];
    const auto is_neighbour = [&](std::size_t i) {
      return !field.is_list && all[fields[first + i]] == field &&
             plan.field(fields[first + i]).index == plan.field(fields[first]).index + i;
    };
    for (count = 1; first + count < fields.size() && is_neighbour(count);) ++count;
    const auto width = static_cast<Index>(plan.graph().embedding_width(field.table));
    Gather gather{view.pass.batch().ids(fields[first], count), values, 0, width, pooling_of(field, pooling)};
    if (wide) {
      gather = {gather.ids, values, width, values.columns, field.is_list ? gather.pooling : Pooling::kSum, first > 0};
    } else {
      gather.values = values.slice(std::exchange(column, column + count * width), count * width);
      gather.is_aligned = gather.values.is_aligned() && width % kVectorSize == 0;
    }
    use(gather, field.table);
  }
}

void gather(const StageView& view, std::span<const std::size_t> fields, const std::string& pooling, bool wide) {
  for_each_gather(view, fields, pooling, wide, view.result(), [&](const Gather& own, std::size_t) { view.add(own); });
}

void scatter(const StageView& view, const Gather& gather, std::size_t table) {
  view.add(Scatter{gather, view.pass.fixed_point(), view.pass.row_sums(table),
                   static_cast<Index>(view.pass.model().graph().table_width(table))});
}

void scatter(const StageView& view, std::span<const std::size_t> fields, const std::string& pooling, bool wide) {
  for_each_gather(view, fields, pooling, wide, view.gradient(),
                  [&](const Gather& own, std::size_t table) { scatter(view, own, table); });
}

void forward(const op::Lookup& lookup, const StageView& view) { gather(view, lookup.fields, lookup.pooling, false); }
void backward(const op::Lookup& lookup, const StageView& view) { scatter(view, lookup.fields, lookup.pooling, false); }

void forward(const op::WideSum& sum, const StageView& view) {
  if (sum.fields.empty()) view.add(MultiplyAdd::clear(view.result()));
  gather(view, sum.fields, sum.pooling, true);
}
void backward(const op::WideSum& sum, const StageView& view) { scatter(view, sum.fields, sum.pooling, true); }

Gather gather_list(const op::ListLookup& lookup, const StageView& view, const Tensor& values) {
  return {view.pass.batch().ids(lookup.field), values, 0, values.columns, Pooling::kNone, false, values.is_aligned()};
}
void forward(const op::ListLookup& lookup, const StageView& view) {
  view.add(gather_list(lookup, view, view.result()));
}
void backward(const op::ListLookup& lookup, const StageView& view) {
  scatter(view, gather_list(lookup, view, view.gradient()), view.pass.model().plan.field(lookup.field).table);
}

/// Adds the result's gradient times `factor` to the gradient of an input, which the forward pass may have broadcast.
void add_to_input(const StageView& view, std::size_t input, const Tensor& factor, float scale = 1) {
  if (!view.needs_gradient(input)) return;
  const Tensor gradient = view.gradient();
  const auto [out, adds] = view.target(input);
  if (out.columns < gradient.columns || (out.starts == nullptr && gradient.starts != nullptr))
    return view.add(SumProducts::of(gradient, factor, adds, out));
  view.add(MultiplyAdd::of(gradient, factor, adds, out, scale));
}

void forward(const op::ListSum& /*sum*/, const StageView& view) {
  view.add(SumProducts::of(view.input(), {}, false, view.result()));
}
void backward(const op::ListSum& /*sum*/, const StageView& view) { add_to_input(view, 0, {}); }

void forward(const op::Add& /*add*/, const StageView& view) {
  if (view.input(0).data != view.result().data) view.add(MultiplyAdd::copy(view.input(0), false, view.result()));
  view.add(MultiplyAdd::copy(view.input(1), true, view.result()));
}
void backward(const op::Add& /*add*/, const StageView& view) {
  view.pass.pass_gradient(view.gradient(), view.input_node(0));
  add_to_input(view, 1, {});
}

void forward(const op::Multiply& /*multiply*/, const StageView& view) {
  view.add(MultiplyAdd::of(view.input(0), view.input(1), false, view.result()));
}
void backward(const op::Multiply& /*multiply*/, const StageView& view) {
  for (const std::size_t input : {0, 1}) add_to_input(view, input, view.input(1 - input));
}

void forward(const op::Scale& scale, const StageView& view) {
  view.add(MultiplyAdd::of(view.input(), {}, false, view.result(), static_cast<float>(scale.factor)));
}
void backward(const op::Scale& scale, const StageView& view) {
  add_to_input(view, 0, {}, static_cast<float>(scale.factor));
}

/// Calls `use(input node, first column, width)` for each part of a concatenation that the plan has not placed within
/// it.
template <typename Use>
void for_each_copied_part(const StageView& view, const Use& use) {
  for (std::size_t i = 0, first = 0; i < view.node().inputs.size(); first += view.input(i++).columns) {
    const Tensor part = view.input(i);
    if (part.columns > 0 && part.data != view.result().slice(first, 0).data)
      use(view.input_node(i), first, part.columns);
  }
}
void forward(const op::Concat& /*concat*/, const StageView& view) {
  for_each_copied_part(view, [&](std::size_t part, std::size_t first, std::size_t width) {
    view.add(MultiplyAdd::copy(view.pass.value(part), false, view.result().slice(first, width)));
  });
}
void backward(const op::Concat& /*concat*/, const StageView& view) {
  for_each_copied_part(view, [&](std::size_t part, std::size_t first, std::size_t width) {
    if (view.pass.gradient_columns(part) > 0) view.pass.pass_gradient(view.gradient().slice(first, width), part);
  });
}

kernels::Activation function_of(const op::Activation& activation) {
  return static_cast<kernels::Activation>(std::ranges::find(op::kActivations, activation.function) -
                                          op::kActivations.begin());
}
void forward(const op::Activation& activation, const StageView& view) {
  view.add(Activate::forward(function_of(activation), view.input(), view.result()));
}
void backward(const op::Activation& activation, const StageView& view) {
  view.add(Activate::backward(function_of(activation), view.input(), view.gradient()));
  view.pass.pass_gradient(view.gradient(), view.input_node());
}

void forward(const op::Dropout& dropout, const StageView& view) {
  view.add(MultiplyAdd::copy(view.input(), false, view.result()));
  apply_dropout(dropout, view, view.result());
}
void backward(const op::Dropout& dropout, const StageView& view) {
  apply_dropout(dropout, view, view.gradient());
  view.pass.pass_gradient(view.gradient(), view.input_node());
}

void forward(const op::Sum& /*sum*/, const StageView& view) { view.add(SumVectors{view.input(), view.result()}); }
void backward(const op::Sum& /*sum*/, const StageView& view) {
  const Tensor gradient = view.gradient();
  const auto [out, adds] = view.target();
  view.add(SumVectorsBackward::of(gradient, view.input(), {}, adds, out));
}

void forward(const op::PairSum& pairs, const StageView& view) {
  view.add(SumVectors{view.input(), view.pass.scratch_tensor(view.node(), 0, pairs.size), view.result()});
}
void backward(const op::PairSum& pairs, const StageView& view) {
  const Tensor gradient = view.gradient();
  const auto [out, adds] = view.target();
  view.add(
      SumVectorsBackward::of(view.pass.scratch_tensor(view.node(), 0, pairs.size), view.input(), gradient, adds, out));
}

void forward(const op::PairDots& pairs, const StageView& view) {
  const Tensor x = view.input();
  view.add(PairDots{x, view.result(), static_cast<Index>(pairs.size), x.is_aligned() && pairs.size % kVectorSize == 0});
}
void backward(const op::PairDots& pairs, const StageView& view) {
  const Tensor x = view.input();
  const Tensor gradient = view.gradient();
  const auto [out, adds] = view.target();
  view.add(PairDotsBackward{x, gradient, out, static_cast<Index>(pairs.size), adds,
                            x.is_aligned() && out.is_aligned() && pairs.size % kVectorSize == 0});
}

void forward(const op::Softmax& softmax, const StageView& view) {
  view.add(Softmax{view.input(), view.result(), static_cast<Index>(softmax.size)});
}
void backward(const op::Softmax& softmax, const StageView& view) {
  const Tensor gradient = view.gradient();
  const auto [out, adds] = view.target();
  view.add(SoftmaxBackward{view.result(), gradient, out, static_cast<Index>(softmax.size), adds});
}

void forward(const op::LogSumExp& /*sum*/, const StageView& view) {
  view.add(LogSumExp{view.input(), {}, view.result()});
}
void backward(const op::LogSumExp& /*sum*/, const StageView& view) {
  const Tensor gradient = view.gradient();
  const auto [out, adds] = view.target();
  view.add(LogSumExp{view.input(), gradient, out, adds});
}

void forward(const op::BatchedProduct& product, const StageView& view) {
  view.add(BatchedProduct{view.input(0), view.input(1), view.result(), static_cast<Index>(product.inner)});
}
void backward(const op::BatchedProduct& product, const StageView& view) {
  const Tensor a = view.input(0);
  const Tensor b = view.input(1);
  const Tensor gradient = view.gradient();
  const auto inner = static_cast<Index>(product.inner);
  if (view.needs_gradient(0)) {
    const auto [out, adds] = view.target(0);
    view.add(BatchedProduct{gradient, b, out, b.columns / inner, false, true, adds});
  }
  if (view.needs_gradient(1)) {
    const auto [out, adds] = view.target(1);
    view.add(BatchedProduct{a, gradient, out, a.columns / inner, true, false, adds});
  }
}

// `require_device_operators` refuses these, so they are never run.
template <typename Op>
concept OnlyOnCpu = std::same_as<Op, op::Parameter> || std::same_as<Op, op::Function> || std::same_as<Op, op::Mask> ||
    std::same_as<Op, op::Max> || std::same_as<Op, op::Gather> || std::same_as<Op, op::ListLast> ||
    std::same_as<Op, op::ListAttention>;
void forward(const OnlyOnCpu auto& /*op*/, const StageView& /*view*/) {}
void backward(const OnlyOnCpu auto& /*op*/, const StageView& /*view*/) {}

/// Returns what a device lacks for a node, as words that follow its operator's name, or nothing if it can run the node.
std::optional<std::string_view> missing_form(const Node& node) {
  if (std::visit([]<typename Op>(const Op& /*op*/) { return OnlyOnCpu<Op>; }, node.op)) return "";
  if (node.groups() != 1) return " with groups";
  if (node.shares_parameters) return " with shared weights";
  const auto* norm = node.as<op::BatchNorm>();
  if (norm != nullptr && norm->epsilon != op::BatchNorm().epsilon) return " with an epsilon of its own";
  return std::nullopt;
}

}  // namespace

void require_device_operators(const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    if (const std::optional<std::string_view> form = missing_form(node)) {
      throw InputError(fmt::format("the model has the operator {}{}, which a GPU cannot run yet. Use the CPU.",
                                   std::visit([](const auto& op) { return op.kName; }, node.op), *form));
    }
  }
}

void apply_dropout(const op::Dropout& dropout, const StageView& view, const Tensor& values) {
  const DeviceBatch& batch = view.pass.batch();
  if (const std::optional<Random>& noise = view.pass.noise())
    view.add(
        Dropout{values, batch.step(), batch.places(), *noise, dropout.stream, static_cast<float>(dropout.probability)});
}

void run_forward(const StageView& view) {
  if (view.node().width > 0) std::visit([&](const auto& op) { forward(op, view); }, view.node().op);
}

void run_backward(const StageView& view) {
  if (view.pass.gradient_columns(view.stage.output) > 0)
    std::visit([&](const auto& op) { backward(op, view); }, view.node().op);
}

}  // namespace shoal::device
